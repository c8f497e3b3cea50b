#pragma once

#include <string_view>

namespace ramet::vmm {

// A log that is full begins again with this much of its end.
inline constexpr int kKeptLogBytes = 32 << 10;

// Appends to the log on descriptor 2, which holds the guest's console and the VMM's own messages.
// A guest can't make it grow past 256 KiB: it then starts again from its latest part. Thread-safe.
void Log(std::string_view text);

}  // namespace ramet::vmm
