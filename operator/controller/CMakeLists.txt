ramet_library(op_controller DEPS op_sandbox op_branch op_pool op_build)
