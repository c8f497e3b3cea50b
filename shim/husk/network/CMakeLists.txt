pkg_check_modules(NETWORK REQUIRED IMPORTED_TARGET libnftables libnftnl libnl-route-3.0)

ramet_library(husk_network DEPS husk_policy husk_proto OpenSSL::Crypto PkgConfig::NETWORK)
ramet_unit_test(network DEPS husk_network husk_proxy)
