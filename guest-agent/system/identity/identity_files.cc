#include "guest-agent/system/identity/identity_files.h"

#include <filesystem>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"
#include "lib/base/random.h"

namespace ramet::guest {
namespace {

// Resolvers differ on comments after a value, so the mark has a line of its own.
constexpr std::string_view kMark = "# Ramet rewrites the next line at each fork.\n";

// Replaces the line after the mark if it starts with `key`, and otherwise puts both first.
Result<> WriteMarkedLine(const std::string& path, std::string_view key, std::string_view value,
                         std::string_view initial_contents) {
  Result<std::string> old = ReadFile(path);
  if (!old && old.error().code != ENOENT) return old.error();
  std::string text = old && !old->empty() ? *std::move(old) : std::string(initial_contents);

  const std::string start = Cat(kMark, key);
  if (const size_t at = text.find(start); at != std::string::npos) {
    const size_t from = at + start.size();
    text.replace(from, text.find('\n', from) - from, value);
  } else {
    text.insert(0, Cat(start, value, "\n"));
  }
  return Overwrite(path, text);
}

}  // namespace

Result<std::string> NewUuid() {
  std::string bytes = TRY(RandomBytes(16));
  bytes[6] = static_cast<char>((bytes[6] & 0x0f) | 0x40);
  bytes[8] = static_cast<char>((bytes[8] & 0x3f) | 0x80);
  return Hex(bytes);
}

Result<> WriteHostName(const std::string& root, const std::string& name) {
  TRY(Overwrite(root + "/etc/hostname", name + "\n"));
  // The name resolves to loopback, so a server that listens on it has an address that survives a
  // fork.
  return WriteMarkedLine(root + "/etc/hosts", "127.0.1.1\t", name,
                         "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n");
}

Result<> WriteNameServer(const std::string& root, uint32_t address) {
  const std::string dotted =
      Cat(address >> 24, ".", address >> 16 & 255, ".", address >> 8 & 255, ".", address & 255);
  return WriteMarkedLine(root + "/etc/resolv.conf", "nameserver ", dotted, "");
}

Result<> WriteMachineId(const std::string& root, const std::string& id) {
  TRY(Overwrite(root + "/etc/machine-id", id + "\n"));
  const std::string copy = root + "/var/lib/dbus/machine-id";
  return Exists(copy) ? Overwrite(copy, id + "\n") : Result<>();
}

Result<> WriteNewBootId(const std::string& root) {
  std::string id = TRY(NewUuid());
  for (const size_t at : {20, 16, 12, 8}) id.insert(at, "-");
  return Overwrite(root + kBootIdPath, id + "\n");
}

Result<> ForgetCloudInstance(const std::string& root) {
  if (!Exists(root + "/var/lib/cloud")) return {};
  for (const char* path : {"/var/lib/cloud/instance", "/var/lib/cloud/instances",
                           "/var/lib/cloud/data", "/var/lib/cloud/sem", "/run/cloud-init"}) {
    std::error_code error;
    std::filesystem::remove_all(root + path, error);
    if (error) return Fail("remove ", path, ": ", error.message());
  }
  return {};
}

}  // namespace ramet::guest
