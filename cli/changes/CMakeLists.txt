ramet_library(cli_changes DEPS cli_command paths)
