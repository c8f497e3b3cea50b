// KVM's ioctls, with their structures held as the bytes that a snapshot stores.
#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "shim/vmm/kvm/abi.h"

namespace ramet::vmm {

struct IoctlRequest {
  unsigned long number;
  const char* name;
};
#define KVM(name) (::ramet::vmm::IoctlRequest{KVM_##name, "KVM_" #name})

template <typename Argument = unsigned long>
Result<int> Ioctl(const Fd& fd, IoctlRequest request, Argument argument = 0) {
  const int result = TEMP_FAILURE_RETRY(ioctl(fd.get(), request.number, argument));
  if (result < 0) return Errno(request.name);
  return result;
}

inline Result<std::string> GetBytes(const Fd& fd, IoctlRequest request, size_t size = 0) {
  std::string bytes(std::max<size_t>(size, _IOC_SIZE(request.number)), '\0');
  TRY(Ioctl(fd, request, bytes.data()));
  return bytes;
}

inline Result<> SetBytes(const Fd& fd, IoctlRequest request, const std::string& bytes) {
  if (bytes.size() < _IOC_SIZE(request.number)) return Fail(request.name, ": state is too short");
  TRY(Ioctl(fd, request, bytes.data()));
  return {};
}

template <typename Entry>
std::string PackEntries(const std::vector<Entry>& entries) {
  return {reinterpret_cast<const char*>(entries.data()), entries.size() * sizeof(Entry)};
}

template <typename Entry>
std::vector<Entry> UnpackEntries(std::string_view bytes) {
  std::vector<Entry> entries(bytes.size() / sizeof(Entry));
  bytes.copy(reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(Entry));
  return entries;
}

// For a request whose structure is a count, padded to its alignment, and then that many entries.
template <typename Entry>
Result<int> ListIoctl(const Fd& fd, IoctlRequest request, std::vector<Entry>& entries) {
  const size_t header = _IOC_SIZE(request.number);
  std::string buffer = std::string(header, '\0') + PackEntries(entries);
  auto count = static_cast<uint32_t>(entries.size());
  std::memcpy(buffer.data(), &count, sizeof count);
  const int result = TRY(Ioctl(fd, request, buffer.data()));
  std::memcpy(&count, buffer.data(), sizeof count);
  entries = UnpackEntries<Entry>(std::string_view(buffer).substr(header, count * sizeof(Entry)));
  return result;
}

}  // namespace ramet::vmm
