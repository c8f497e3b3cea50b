ramet_library(op_certificates DEPS kube rpc x509)
