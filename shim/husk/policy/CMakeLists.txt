ramet_library(husk_policy DEPS base proxy_proto)
