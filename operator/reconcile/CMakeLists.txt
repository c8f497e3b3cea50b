ramet_library(op_reconcile DEPS op_auth op_network op_scheduling)
