ramet_library(op_auth DEPS op_api http husk_proto OpenSSL::Crypto)
