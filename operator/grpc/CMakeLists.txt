ramet_library(op_grpc DEPS op_nodes comparer_proto rpc)
