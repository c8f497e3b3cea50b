// Loads Linux by the PVH boot protocol, which needs no firmware and no decompression.
#pragma once

#include <string_view>

#include "shim/vmm/guest_view.h"

namespace ramet::vmm {

struct BootImage {
  // An ELF vmlinux.
  std::string_view kernel;
  std::string_view initramfs;
  std::string_view command_line;
  uint32_t cpus = 1;
};

// Returns the entry point.
Result<uint64_t> LoadLinux(const BootImage& image, const GuestView& memory);

}  // namespace ramet::vmm
