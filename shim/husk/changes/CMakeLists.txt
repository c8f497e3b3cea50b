ramet_library(husk_changes DEPS comparer_proto husk_node paths)
