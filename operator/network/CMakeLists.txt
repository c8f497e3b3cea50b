ramet_library(op_network DEPS op_cluster op_nodes x509)
