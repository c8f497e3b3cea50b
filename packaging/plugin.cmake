# The build of kubectl-ramet alone, for a system that has none of what nodes and tests need.
function(ramet_unit_test)
endfunction()

if(APPLE)
  add_compile_options(-include ${CMAKE_CURRENT_LIST_DIR}/macos.h)
endif()

add_subdirectory(proto)
add_subdirectory(lib/base)
set_source_files_properties(lib/base/jail.cc TARGET_DIRECTORY base PROPERTIES HEADER_FILE_ONLY ON)
add_subdirectory(lib/dockerfile)
add_subdirectory(lib/http)
add_subdirectory(lib/kube)
add_subdirectory(lib/paths)
add_subdirectory(lib/tree)

# Of the node's store, what reads and writes a Branch's archive.
add_library(saved STATIC shim/store/image_format.cc shim/store/saved/blob.cc
            shim/store/saved/manifest.cc)
set_target_properties(saved PROPERTIES UNITY_BUILD OFF)
target_include_directories(saved PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(saved PUBLIC base stored_proto crypto zstd)

add_subdirectory(cli)
add_subdirectory(packaging)
