# Each module can include only those before it that it names in DEPS.
foreach(module api cluster auth certificates nodes grpc gateway scheduling network reconcile sandbox
               branch pool build controller)
  add_subdirectory(${module})
endforeach()

ramet_library(operator DEPS op_certificates op_controller op_gateway op_grpc log)
add_executable(ramet-operator main.cc)
target_link_libraries(ramet-operator PRIVATE operator)

ramet_unit_test(operator DEPS op_certificates op_controller op_gateway sim_api_server sim_scheduler)
target_compile_definitions(operator_test PRIVATE RAMET_DOCS="${PROJECT_SOURCE_DIR}/docs")
