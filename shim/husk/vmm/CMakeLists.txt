ramet_library(husk_vmm DEPS control husk_base husk_host keeper_proto)
