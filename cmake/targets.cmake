# A static library of every source file in the current folder but main.cc, and in SUBFOLDERS.
function(ramet_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SUBFOLDERS;DEPS")
  list(TRANSFORM arg_SUBFOLDERS APPEND /*.cc)
  file(GLOB sources CONFIGURE_DEPENDS *.cc ${arg_SUBFOLDERS})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${arg_DEPS})
endfunction()

# All that a checked build is for. Any other build has these programs too, but only on request.
add_custom_target(checks)

function(ramet_check program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS;ARGS")
  add_executable(${program} EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${program} PRIVATE ${arg_DEPS})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_dependencies(checks ${program})
  if(RAMET_CHECKED)
    ramet_sanitized_test(${program} ${arg_ARGS})
  endif()
endfunction()

# Debian 12's sanitizers can't cope with as many random address bits as newer kernels use.
function(ramet_sanitized_test program)
  add_test(NAME ${program} COMMAND setarch -R $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(${program} PROPERTIES TIMEOUT 600)
endfunction()

# The program <folder>_test, from every source file in test/unit/<folder>.
function(ramet_unit_test folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "DEPS")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/test/unit/${folder}/*.cc)
  ramet_check(${folder}_test SOURCES ${sources} DEPS ${arg_DEPS} GTest::gmock_main rapidcheck)
  if(RAMET_CHECKED)
    target_compile_options(${folder}_test PRIVATE -fno-sanitize=fuzzer-no-link)
  endif()
endfunction()
