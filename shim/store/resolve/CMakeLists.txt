ramet_library(resolve DEPS http store)
target_link_libraries(resolve PRIVATE httplib kube)

add_executable(ramet-resolve main.cc)
target_link_libraries(ramet-resolve PRIVATE resolve protobuf-lite)
