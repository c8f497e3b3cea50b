// Comes first in each file of a build for macOS, and gives the names of Linux's that the plugin
// uses.
#pragma once

#include <crt_externs.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

// The roots come from /etc/ssl/cert.pem, and not from the keychain.
#define CPPHTTPLIB_DISABLE_MACOSX_AUTOMATIC_ROOT_CERTIFICATES

#define ENOKEY ENEEDAUTH
#define O_PATH O_SEARCH
#define TCP_KEEPIDLE TCP_KEEPALIVE
#define environ (*_NSGetEnviron())
#define secure_getenv getenv
#define st_mtim st_mtimespec

#define TEMP_FAILURE_RETRY(call)                       \
  ({                                                   \
    ssize_t retried = 0;                               \
    while ((retried = (call)) < 0 && errno == EINTR) { \
    }                                                  \
    retried;                                           \
  })

// These do without closing on exec, since Process::Spawn passes on no descriptor unasked.
#define MSG_CMSG_CLOEXEC 0
#define SOCK_CLOEXEC 0
#define accept4(listener, address, length, flags) accept(listener, address, length)
#define pipe2(ends, flags) pipe(ends)
