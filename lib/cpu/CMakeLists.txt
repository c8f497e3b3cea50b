ramet_library(cpu DEPS base)
