ramet_library(husk_disk DEPS husk_base husk_host images rpc vmm)
