# What all share, and the interfaces to the node.
add_subdirectory(policy)
add_subdirectory(proxy)
add_subdirectory(network)
add_subdirectory(base)
add_subdirectory(host)
# The coordination, which the simulation runs too.
add_subdirectory(resources)
add_subdirectory(saved)
add_subdirectory(sandbox)
add_subdirectory(snapshots)
add_subdirectory(node)
# The real node behind those interfaces, and the server in front.
add_subdirectory(kvm)
add_subdirectory(vmm)
add_subdirectory(disk)
add_subdirectory(linux)
add_subdirectory(changes)
add_subdirectory(rpc)

add_executable(ramet-husk main.cc)
target_link_libraries(ramet-husk PRIVATE husk_linux husk_rpc log)
add_dependencies(ramet-husk ramet-diff ramet-resolve ramet-unpack)

ramet_unit_test(husk DEPS husk_linux husk_rpc keeper sim_node)
