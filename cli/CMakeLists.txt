ramet_library(cli SUBFOLDERS branch DEPS kube saved)
target_link_libraries(cli PRIVATE archive protobuf-lite yaml-cpp)
set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")

add_executable(kubectl-ramet main.cc)
target_compile_options(kubectl-ramet PRIVATE -O1)
target_link_libraries(kubectl-ramet PRIVATE cli)
ramet_unit_test(cli DEPS cli)
