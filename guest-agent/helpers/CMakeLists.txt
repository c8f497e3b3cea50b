ramet_library(agent_helpers DEPS agent_merge tree)
