// Asks the kernel which pages a VM has written.
#pragma once

#include <vector>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

// The parts of `ranges` where a memfd has pages, rounded out to huge pages.
Result<std::vector<Range>> ScanPopulated(const Fd& memfd, const std::vector<Range>& ranges);

// The pages of `ranges`, in a private mapping of files, that have been replaced by private copies.
Result<std::vector<Range>> ScanOverwritten(const Fd& pagemap, const Mapping& mapping,
                                           const std::vector<Range>& ranges);

}  // namespace ramet::vmm
