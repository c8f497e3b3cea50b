ramet_library(tree DEPS base agent_proto)
ramet_unit_test(tree DEPS tree protobuf-lite)
