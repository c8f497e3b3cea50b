cmake_minimum_required(VERSION 3.25)
project(ramet VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# With its heap in huge pages, a compiler takes about an eighth less time.
set(CMAKE_CXX_COMPILER_LAUNCHER env GLIBC_TUNABLES=glibc.malloc.hugetlb=1 ccache)
set(RAMET_CACHE $ENV{HOME}/.cache/ramet CACHE PATH "Where hack/setup keeps tools and kernels")

option(RAMET_CHECKED "Build the unit tests and the fuzzers under ASan and UBSan. Needs Clang" OFF)
option(RAMET_QUICK "Optimize only what guests' memory and disks pass through, to build sooner" OFF)

# Designated initializers leave fields at their defaults on purpose.
add_compile_options(-g1 -Wall -Wextra -Werror -Wno-missing-field-initializers -ffunction-sections
                    -fdata-sections)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fuse-ld=mold -Wl,--gc-sections)
# Most of a file's time goes on its headers, so all of a target's files are compiled at once.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(RAMET_CHECKED)
  # Not optimized, which halves the time that it takes to build.
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr
                      -fno-sanitize-recover=all
                      -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/test/fuzz/unguided.txt)
  add_link_options(-fsanitize=address,undefined)
  # Otherwise Clang blames us for a deprecated call within the library's std::stable_sort.
  add_compile_options(-U__DEPRECATED)
elseif(RAMET_QUICK)
  add_compile_options(-g0)
else()
  add_compile_options(-O2 -fstack-protector-strong)
  add_compile_definitions(_FORTIFY_SOURCE=2)
  set(lightly_optimized -O1)
endif()
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)

find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(GTest REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenSSL REQUIRED)
enable_testing()
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(lib/base)
add_subdirectory(test/sim/scheduler)
add_subdirectory(lib/control)
add_subdirectory(lib/dockerfile)
add_subdirectory(lib/log)
add_subdirectory(lib/http)
add_subdirectory(lib/kube)
add_subdirectory(test/sim/api_server)
add_subdirectory(lib/rpc)
add_subdirectory(lib/tree)
add_subdirectory(lib/x509)
block()
  if(RAMET_QUICK)
    set(CMAKE_CXX_FLAGS -O1)
  endif()
  add_subdirectory(guest-agent)
  add_subdirectory(shim/store)
  add_subdirectory(shim/store/saved)
  add_subdirectory(shim/store/unpack)
  add_subdirectory(shim/store/images)
  add_subdirectory(shim/vmm)
endblock()
add_subdirectory(shim/keeper)
add_subdirectory(shim/husk)
add_subdirectory(operator)
add_subdirectory(cli)
add_subdirectory(packaging)
add_subdirectory(test/bench/node)
add_subdirectory(test/bench/stand_in)
add_subdirectory(test/fuzz)
add_subdirectory(test/sim)

# All that is shipped.
add_custom_target(programs DEPENDS initramfs kubectl-ramet ramet-husk ramet-operator ramet-proxy
                                   ramet-unpack ramet-vmm)
