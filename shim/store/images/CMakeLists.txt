ramet_library(images DEPS saved)
target_link_libraries(images PRIVATE kube yaml-cpp)
ramet_unit_test(images DEPS images httplib kube protobuf-lite resolve)
add_dependencies(images_test ramet-resolve ramet-unpack)
target_compile_definitions(images_test PRIVATE RESOLVER="$<TARGET_FILE:ramet-resolve>"
                           UNPACKER="$<TARGET_FILE:ramet-unpack>")
