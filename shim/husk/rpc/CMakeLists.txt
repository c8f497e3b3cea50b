ramet_library(husk_rpc DEPS husk_changes husk_disk kube rpc vmm)
target_link_libraries(husk_rpc PRIVATE httplib)
