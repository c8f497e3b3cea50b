ramet_library(cli_branch DEPS cli_changes saved)
target_link_libraries(cli_branch PRIVATE archive)
