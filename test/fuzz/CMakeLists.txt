# The program <name>_fuzzer, which a checked build runs that many times from a fixed seed.
function(ramet_fuzzer name runs)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "DEPS;SEEDS")
  list(JOIN arg_SEEDS , seeds)
  list(TRANSFORM seeds PREPEND -seed_inputs=)
  ramet_check(${name}_fuzzer SOURCES ${name}.cc DEPS ${arg_DEPS}
              ARGS -seed=1 -runs=${runs} -max_len=4096 -len_control=10 -timeout=60 -close_fd_mask=2
                   ${seeds})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

file(GLOB saved ${PROJECT_SOURCE_DIR}/test/unit/saved/v1/plain/blobs/sha256/*
     ${PROJECT_SOURCE_DIR}/test/unit/saved/v1/plain/index.json)
file(GLOB registries registry/*)

ramet_fuzzer(agent 20000 DEPS agent_base husk_sandbox op_gateway)
ramet_fuzzer(changes 1000 DEPS changes protobuf-lite)
ramet_fuzzer(devices 20000 DEPS vmm protobuf-lite)
ramet_fuzzer(dockerfile 5000 DEPS dockerfile SEEDS ${PROJECT_SOURCE_DIR}/test/unit/cli/every.Dockerfile)
ramet_fuzzer(gateway 20000 DEPS op_gateway)
ramet_fuzzer(json 10000 DEPS base)
ramet_fuzzer(network 50000 DEPS husk_proxy)
ramet_fuzzer(registry 5000 DEPS images resolve protobuf-lite SEEDS ${registries})
ramet_fuzzer(snapshot 10000 DEPS husk_linux SEEDS ${saved})
ramet_fuzzer(unpack 1000 DEPS unpack protobuf-lite)
ramet_fuzzer(vsock 10000 DEPS vmm protobuf-lite)
