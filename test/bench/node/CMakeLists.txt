ramet_library(bench DEPS husk)
add_executable(ramet-bench main.cc)
target_link_libraries(ramet-bench PRIVATE bench)
