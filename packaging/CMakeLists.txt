# What `make install` installs, and the .deb that holds the same.
set(completer ${CMAKE_CURRENT_BINARY_DIR}/kubectl_complete-ramet)
add_custom_command(OUTPUT ${completer} DEPENDS kubectl-ramet COMMAND kubectl-ramet completion > ${completer})
add_custom_target(completer ALL DEPENDS ${completer})

install(TARGETS kubectl-ramet)
install(PROGRAMS ${completer} TYPE BIN)
install(FILES ../README.md ../SECURITY.md DESTINATION share/doc/kubectl-ramet)
install(FILES ../LICENSE DESTINATION share/doc/kubectl-ramet RENAME copyright)
install(DIRECTORY ../docs ../examples DESTINATION share/doc/kubectl-ramet PATTERN __pycache__ EXCLUDE)
# Of the libraries that are linked into it.
foreach(package libabsl-dev libarchive-dev libc6-dev libcli11-dev libprotobuf-dev libssl-dev
        libstdc++-12-dev libyaml-cpp-dev libzstd-dev nlohmann-json3-dev zlib1g-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright licence)
  install(FILES ${licence} DESTINATION share/doc/kubectl-ramet/licences RENAME ${package} OPTIONAL)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME kubectl-ramet)
set(CPACK_PACKAGE_CONTACT Ramet)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "kubectl plugin that forks running microVMs")
set(CPACK_PACKAGE_DESCRIPTION "It starts, forks and checkpoints Ramet's sandboxes, and runs commands in them.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
include(CPack)
