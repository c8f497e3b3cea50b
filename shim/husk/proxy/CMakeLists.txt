pkg_check_modules(PROXY REQUIRED IMPORTED_TARGET libcares libnl-3.0)

ramet_library(husk_proxy DEPS control husk_policy x509 OpenSSL::SSL PkgConfig::PROXY)

add_executable(ramet-proxy main.cc)
target_link_libraries(ramet-proxy PRIVATE husk_proxy seccomp)
