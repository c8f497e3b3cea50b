// What the host's kernel can tell of itself and of a VMM.
#pragma once

#include "shim/husk/base/options.h"

namespace ramet::bench {

// All that the host uses and can't reclaim, so page tables and kernel objects count.
Result<double> UsedBytes();

// Since it booted, with those that KVM takes for guests.
double PageFaults();

// The milliseconds that writing this much memory to a new memfd takes.
Result<double> TimeCopy(int mebibytes);

// A statistic that KVM keeps for the VM of the VMM of that name, from debugfs.
Result<double> KvmStatistic(const husk::Options& options, const std::string& vmm,
                            const std::string& name);

// Of the file system that holds `path`, once it has synced.
Result<double> UsedDiskBytes(const std::string& path);

}  // namespace ramet::bench
