ramet_library(husk_rpc DEPS husk_disk husk_node kube rpc vmm)
