ramet_library(agent_merge DEPS agent_base paths)
