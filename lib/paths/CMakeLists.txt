ramet_library(paths DEPS base)
