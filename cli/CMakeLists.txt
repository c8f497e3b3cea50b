ramet_library(cli SUBFOLDERS branch mcp DEPS kube saved tree)
target_link_libraries(cli PRIVATE archive protobuf-lite yaml-cpp)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")

add_executable(kubectl-ramet main.cc)
target_compile_options(kubectl-ramet PRIVATE -O1)
target_link_libraries(kubectl-ramet PRIVATE cli)
# In the archive for krew, its libraries and theirs are beside it.
target_link_options(kubectl-ramet PRIVATE -Wl,--disable-new-dtags)
set_target_properties(kubectl-ramet PROPERTIES BUILD_RPATH $ORIGIN/ramet-libraries)
ramet_unit_test(cli DEPS cli)
