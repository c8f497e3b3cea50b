ramet_library(op_gateway SUBFOLDERS e2b DEPS op_auth op_cluster op_nodes comparer_proto http paths tree)
target_link_libraries(op_gateway PRIVATE httplib)
