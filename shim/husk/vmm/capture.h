// The requests that carry snapshots to and from VMMs.
#pragma once

#include "shim/husk/host/hypervisor.h"
#include "shim/husk/vmm/vmm_process.h"
#include "shim/store/disk.h"

namespace ramet::husk {

// The descriptors that go with one request.
class Attachments {
 public:
  // A snapshot's come first, so that its indexes stay true.
  explicit Attachments(const std::vector<Fd>& first = {});

  uint32_t Add(Fd fd);
  // Makes an empty top layer, which takes the writes, for each of `disks`.
  Result<> AddTops(const Options& options, int disks,
                   google::protobuf::RepeatedPtrField<vmm::Top>& tops);
  const std::vector<int>& fds() const { return fds_; }

 private:
  std::vector<int> fds_;
  std::vector<Fd> owned_;
};

// Without userfaultfd, a capture may copy all of a guest's memory.
inline constexpr auto kCaptureTimeout = std::chrono::minutes(10);

// The two ends of a capture, for one that goes by way of the keeper.
Result<vmm::Request> PrepareCapture(const Options& options, const VmmProcess& vmm,
                                    const Shape& shape, Attachments& attachments);
Result<CaptureResult> ReadCapture(vmm::Reply reply, std::vector<Fd> fds, const Shape& shape,
                                  bool may_lack_machine = false);

// These two are as MicroVm describes them.
Result<CaptureResult> CaptureVmm(const Options& options, const VmmProcess& vmm, const Shape& shape,
                                 bool hold = false);
Result<Restored> RestoreVmm(const Options& options, const VmmProcess& vmm,
                            const Snapshot& snapshot);

}  // namespace ramet::husk
