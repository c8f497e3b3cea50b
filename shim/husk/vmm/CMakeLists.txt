ramet_library(husk_vmm DEPS control husk_base husk_host husk_kvm keeper_proto)
