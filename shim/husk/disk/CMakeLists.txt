ramet_library(husk_disk DEPS husk_base husk_host husk_kvm images rpc vmm)
