ramet_library(store DEPS base snapshot_proto)
target_link_libraries(store PUBLIC crypto PRIVATE seccomp)
ramet_unit_test(store DEPS store protobuf-lite)
