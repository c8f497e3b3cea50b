ramet_library(changes DEPS changes_proto paths unpack)
target_link_libraries(changes PRIVATE ext2fs git2)

add_executable(ramet-diff main.cc)
target_link_libraries(ramet-diff PRIVATE changes protobuf-lite)

ramet_unit_test(changes DEPS changes agent_merge protobuf-lite)
