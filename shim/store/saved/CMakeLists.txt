ramet_library(saved DEPS store stored_proto zstd)
ramet_unit_test(saved DEPS saved protobuf-lite)
target_compile_definitions(saved_test PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/test/unit/saved")
