ramet_library(base)
ramet_unit_test(base DEPS base agent_proto protobuf-lite)
