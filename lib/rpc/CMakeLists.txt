ramet_library(rpc DEPS base PkgConfig::GRPC)
