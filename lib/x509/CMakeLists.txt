ramet_library(x509 DEPS base OpenSSL::Crypto)
