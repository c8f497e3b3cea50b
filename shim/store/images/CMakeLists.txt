ramet_library(images DEPS saved)
ramet_unit_test(images DEPS images protobuf-lite)
add_dependencies(images_test ramet-unpack)
target_compile_definitions(images_test PRIVATE UNPACKER="$<TARGET_FILE:ramet-unpack>")
