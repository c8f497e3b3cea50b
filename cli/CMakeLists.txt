add_subdirectory(client)   # Talks to the API server and the gateway, and prints nothing.
add_subdirectory(command)  # What all commands share: flags, output and waiting.
add_subdirectory(sandbox)  # run, fork, keep, suspend, resume, rollback, restart, tree and top.
add_subdirectory(guest)    # exec, cp, logs and port-forward.
add_subdirectory(changes)  # diff and merge.
add_subdirectory(branch)   # branch create, list, diff, prune, export and import.
add_subdirectory(build)    # build.

# mcp, doctor, completion and version.
ramet_library(cli SUBFOLDERS doctor mcp DEPS cli_sandbox cli_guest cli_branch cli_build)
target_compile_definitions(cli PRIVATE RAMET_VERSION="${PROJECT_VERSION}")

add_executable(kubectl-ramet main.cc)
target_compile_options(kubectl-ramet PRIVATE -O1)
target_link_libraries(kubectl-ramet PRIVATE cli)
if(LINUX)
  # One file for every Linux. An archive, unlike a shared library, doesn't name what it needs.
  target_sources(kubectl-ramet PRIVATE linux/standalone.cc)
  target_link_options(kubectl-ramet PRIVATE -static-pie)
  target_link_libraries(kubectl-ramet PRIVATE absl_base absl_int128 absl_raw_logging_internal
                        absl_spinlock_wait absl_strings_internal absl_throw_delegate)
endif()

if(NOT RAMET_PLUGIN_ONLY)
  ramet_unit_test(cli DEPS cli_sandbox cli_branch cli_build)
  target_compile_definitions(cli_test PRIVATE RAMET_CLI_TESTS="${PROJECT_SOURCE_DIR}/test/unit/cli")
endif()
