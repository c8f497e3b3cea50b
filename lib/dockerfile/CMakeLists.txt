ramet_library(dockerfile DEPS base)
