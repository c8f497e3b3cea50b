ramet_library(unpack DEPS saved)
target_link_libraries(unpack PUBLIC archive PRIVATE ext2fs com_err)

add_executable(ramet-unpack main.cc)
target_link_libraries(ramet-unpack PRIVATE unpack protobuf-lite)

ramet_unit_test(unpack DEPS unpack protobuf-lite)
