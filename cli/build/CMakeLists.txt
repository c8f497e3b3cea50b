ramet_library(cli_build DEPS cli_branch cli_sandbox dockerfile)
target_link_libraries(cli_build PRIVATE archive)
