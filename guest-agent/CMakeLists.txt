ramet_library(agent SUBFOLDERS errands DEPS tree)

add_executable(ramet-agent main.cc)
target_link_libraries(ramet-agent PRIVATE agent protobuf-lite)
target_link_options(ramet-agent PRIVATE -static)

set(initramfs ${PROJECT_BINARY_DIR}/guest/initramfs.cpio)
add_custom_command(OUTPUT ${initramfs} DEPENDS ramet-agent ${PROJECT_SOURCE_DIR}/hack/initramfs
                   COMMAND ${CMAKE_COMMAND} -E env RAMET_CACHE=${RAMET_CACHE}
                           ${PROJECT_SOURCE_DIR}/hack/initramfs $<TARGET_FILE:ramet-agent> ${initramfs})
add_custom_target(initramfs ALL DEPENDS ${initramfs})

ramet_unit_test(agent DEPS agent protobuf-lite)
