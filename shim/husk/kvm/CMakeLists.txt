ramet_library(husk_kvm DEPS control vmm)
