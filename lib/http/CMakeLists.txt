# cpp-httplib is one header whose definitions lie between two ruled lines. Moving them to a source
# file, as its own split.py does, compiles them once instead of in every user.
set(original ${RAMET_CACHE}/tools/include/httplib.h)
set(generated ${PROJECT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
file(READ ${original} text)
string(REPEAT "-" 76 rule)
string(FIND "${text}" "// ${rule}" begin)
string(FIND "${text}" "// ${rule}" end REVERSE)
math(EXPR length "${end} - ${begin}")
string(SUBSTRING "${text}" 0 ${begin} declarations)
string(SUBSTRING "${text}" ${begin} ${length} definitions)
string(SUBSTRING "${text}" ${end} -1 ending)
string(REPLACE "inline " "" definitions "${definitions}")
# client.cc derives from it, to connect through proxies of kinds that the library lacks.
string(REPLACE "class SSLClient final" "class SSLClient" declarations "${declarations}")
file(CONFIGURE OUTPUT ${generated}/httplib.h CONTENT "@declarations@@ending@" @ONLY)
file(CONFIGURE OUTPUT ${generated}/httplib.cc @ONLY
     CONTENT "#include <httplib.h>\nnamespace httplib {\n@definitions@}\n")

add_library(httplib STATIC ${generated}/httplib.cc)
target_compile_options(httplib PRIVATE -w ${lightly_optimized})
target_compile_definitions(httplib PUBLIC
  CPPHTTPLIB_OPENSSL_SUPPORT
  CPPHTTPLIB_ZLIB_SUPPORT
  CPPHTTPLIB_TCP_NODELAY=true
  CPPHTTPLIB_LISTEN_BACKLOG=1024
  # Otherwise every request over 1 KiB first spends a round trip on "Expect: 100-continue".
  CPPHTTPLIB_EXPECT_100_THRESHOLD=0)
# Libraries go by name, so that a static program gets their archives.
target_link_libraries(httplib PUBLIC ssl crypto z)

ramet_library(http DEPS base)
target_link_libraries(http PRIVATE absl_strings httplib)
ramet_unit_test(http DEPS http)
