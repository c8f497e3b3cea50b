find_program(PROTOC protoc REQUIRED)

# Generated files reuse each other's private names.
set(CMAKE_UNITY_BUILD OFF)
set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})

# The library <name>_proto. Static programs link the lite runtime, and the others gRPC's.
function(ramet_proto name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GRPC" "" "IMPORTS")
  set(stem ${out}/proto/${name})
  set(files ${stem}.pb.cc ${stem}.pb.h)
  if(arg_GRPC)
    list(APPEND files ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    set(grpc --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_PLUGIN})
  endif()
  add_custom_command(OUTPUT ${files} DEPENDS ${name}.proto WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     COMMAND ${PROTOC} --cpp_out=${out} ${grpc} proto/${name}.proto)
  add_library(${name}_proto STATIC ${files})
  target_compile_options(${name}_proto PRIVATE -w ${lightly_optimized})
  target_link_libraries(${name}_proto PUBLIC ${arg_IMPORTS})
endfunction()

ramet_proto(agent)
ramet_proto(snapshot)
ramet_proto(stored IMPORTS snapshot_proto)
if(RAMET_PLUGIN_ONLY)
  return()
endif()

find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++ protobuf)
ramet_proto(network)
ramet_proto(proxy IMPORTS network_proto)
ramet_proto(husk GRPC IMPORTS agent_proto network_proto PkgConfig::GRPC)
ramet_proto(vmm IMPORTS snapshot_proto)
ramet_proto(keeper)
ramet_proto(journal IMPORTS husk_proto)
