find_program(IASL iasl REQUIRED)
set(dsdt ${PROJECT_BINARY_DIR}/generated/dsdt)
# iasl's own preprocessor has no macros with arguments.
add_custom_command(OUTPUT ${dsdt}.hex DEPENDS boot/dsdt.asl
                   COMMAND ${CMAKE_CXX_COMPILER} -E -P -x c++ -o ${dsdt}.asl
                           ${CMAKE_CURRENT_SOURCE_DIR}/boot/dsdt.asl
                   COMMAND ${IASL} -vs -vi -we -tc -p ${dsdt} ${dsdt}.asl)

ramet_library(vmm SUBFOLDERS boot devices kvm limits memory DEPS cpu store vmm_proto agent_proto)
target_link_libraries(vmm PRIVATE seccomp)
target_sources(vmm PRIVATE ${dsdt}.hex)

# Static, so that it starts quickly and each VM has few private pages.
add_executable(ramet-vmm main.cc)
target_link_libraries(ramet-vmm PRIVATE vmm protobuf-lite)
target_link_options(ramet-vmm PRIVATE -static)

ramet_unit_test(vmm DEPS vmm protobuf-lite)

# The model of forks again, under ThreadSanitizer, which doesn't go with the other sanitizers.
if(RAMET_CHECKED)
  return()
endif()
file(GLOB memory CONFIGURE_DEPENDS memory/*.cc)
add_executable(fork_tsan_test ${memory} ${PROJECT_SOURCE_DIR}/test/unit/vmm/fork_model_test.cc
               ../store/extent_map.cc)
target_compile_options(fork_tsan_test PRIVATE -O1 -fsanitize=thread)
target_include_directories(fork_tsan_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_options(fork_tsan_test PRIVATE -fsanitize=thread)
target_link_libraries(fork_tsan_test PRIVATE store protobuf-lite GTest::gmock_main)
set_target_properties(fork_tsan_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
ramet_sanitized_test(fork_tsan_test --gtest_filter=*/0)
