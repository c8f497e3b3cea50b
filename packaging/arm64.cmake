# The toolchain that builds kubectl-ramet for arm64 Linux, from what `hack/setup --arm64` installs.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)

set(libraries ${RAMET_CACHE}/arm64/usr)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${libraries}/include ${libraries}/include/aarch64-linux-gnu)
# The cross compiler doesn't look for mold where the native one does.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-B/usr/bin -fuse-ld=mold -L${libraries}/lib/aarch64-linux-gnu")
