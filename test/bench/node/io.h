// A guest's network, output and disk, measured the same way under every VMM.
#pragma once

#include "shim/husk/policy/addresses.h"
#include "test/bench/node/workload.h"

namespace ramet::bench {

// The samples' names begin with `name`. One pass comes before the `rounds`, with ".first" after
// that, since it also pays for the memory that the guest touches for the first time.
Result<> SampleIo(const std::string& name, const Dial& guest, husk::Address address, int rounds);

}  // namespace ramet::bench
