# Each folder can include only those above it.
add_subdirectory(base)     # The event loop, connections from the host, files and users.
add_subdirectory(merge)    # Writing the files of a merge, all or none.
add_subdirectory(helpers)  # The subprocesses that serve files, watches and ports.
add_subdirectory(process)  # Starting, streaming and reaping commands.
add_subdirectory(system)   # Boot, volumes, and resetting the guest's identity.
add_subdirectory(server)   # Routing requests; freeze and resume; the steps of builds.

add_executable(ramet-agent main.cc)
target_link_libraries(ramet-agent PRIVATE agent_server protobuf-lite)
target_link_options(ramet-agent PRIVATE -static)

set(initramfs ${PROJECT_BINARY_DIR}/guest/initramfs.cpio)
add_custom_command(OUTPUT ${initramfs} DEPENDS ramet-agent ${PROJECT_SOURCE_DIR}/hack/initramfs
                   COMMAND ${CMAKE_COMMAND} -E env RAMET_CACHE=${RAMET_CACHE}
                           ${PROJECT_SOURCE_DIR}/hack/initramfs $<TARGET_FILE:ramet-agent> ${initramfs})
set(modules ${PROJECT_BINARY_DIR}/guest/modules.ext4)
add_custom_command(OUTPUT ${modules} DEPENDS ${PROJECT_SOURCE_DIR}/hack/modules-disk build-step.sh
                   COMMAND ${CMAKE_COMMAND} -E env RAMET_CACHE=${RAMET_CACHE}
                           ${PROJECT_SOURCE_DIR}/hack/modules-disk ${modules})
add_custom_target(initramfs ALL DEPENDS ${initramfs} ${modules})

ramet_unit_test(agent DEPS agent_server protobuf-lite)
target_compile_definitions(agent_test PRIVATE RAMET_BUILD_STEP="${CMAKE_CURRENT_SOURCE_DIR}/build-step.sh")
