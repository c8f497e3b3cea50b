ramet_library(op_build DEPS op_reconcile)
