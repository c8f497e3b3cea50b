ramet_library(store DEPS base snapshot_proto OpenSSL::Crypto)
ramet_unit_test(store DEPS store protobuf-lite)
