// Jails the programs that talk to an untrusted registry, or read an untrusted image or disk.
#pragma once

#include <functional>
#include <optional>

#include "shim/store/image.h"

namespace ramet::store {

// The Error::code of a program that ran, and ended with an error of its own.
inline constexpr int kProgramFailed = ECHILD;

// In a client's jail: its credentials, `options.registry_ca` if there is one, and a small directory
// in memory.
inline constexpr const char* kJailCredentials = "/auth.json";
inline constexpr const char* kJailAuthorities = "/etc/authorities/ca.crt";
inline constexpr const char* kJailHome = "/home";

inline constexpr int kFirstJobFd = 5;

struct Job {
  std::vector<std::string> argv;
  // With these it is a registry's client, and has the node's network. Without them it is an
  // unpacker, and has none.
  std::optional<std::string> credentials;
  // All that it sees of the node, beside /usr, its program and a client's resolver and
  // certificates. It has a user of its own, and no capability but what it takes to read
  // `read_only`. It may leave only directories and plain files.
  std::vector<std::string> writable;
  std::vector<std::string> read_only;
  // Far more than the largest image takes on a busy node.
  Clock::duration timeout = std::chrono::hours(6);
  // Called several times a second. An error ends the job.
  std::function<Result<>()> check;
  // Told as often how long its output is.
  std::function<void(size_t bytes)> heard;
  // Its standard input, and for an unpacker its descriptors from kFirstJobFd on.
  std::string input;
  std::vector<int> fds;
  // If set, it is given the output as that comes, and none is returned. An error ends the job.
  std::function<Result<>(std::string_view bytes)> take;
};

// Runs it in namespaces and a cgroup of its own, under a seccomp filter, and returns its output.
// It ends with the calling thread. ENOSPC means that the disk is down to `options.keep_free_bytes`.
Result<std::string> RunConfined(const ImageOptions& options, const Job& job);

// Ends every job, and removes the cgroups that any have left.
void EndConfined(const ImageOptions& options);

}  // namespace ramet::store
