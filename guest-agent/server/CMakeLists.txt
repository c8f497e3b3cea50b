ramet_library(agent_server DEPS agent_system dockerfile)
