ramet_library(control DEPS base cpu husk_proto)
