#include "shim/vmm/memory/pager.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace ramet::vmm {

Result<Fd> Pager::OpenUserfaultfd() {
  // If a write to a memfd allocates more than it covers, the rest is present before it is copied.
  const Fd probe = TRY(MakeMemfd("probe", kHugePageBytes));
  TRY(WriteAll(probe.get(), "x"));
  if (store::UsageOf(probe).bytes != kPageBytes) {
    return Fail("transparent_hugepage/shmem_enabled is neither advise nor never");
  }
  const Fd device = TRY(Open("/dev/userfaultfd", O_RDWR));
  Fd fd = TRY(Own(ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC | O_NONBLOCK), "userfaultfd"));
  uffdio_api api{.api = UFFD_API, .features = UFFD_FEATURE_MISSING_SHMEM};
  if (ioctl(fd.get(), UFFDIO_API, &api) < 0) return Errno("enable userfaultfd");
  return fd;
}

Result<std::unique_ptr<Pager>> Pager::Start(Fd userfaultfd, const Mapping& memory,
                                            FatalHandler fatal) {
  Fd wake_up = TRY(Own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
  return std::unique_ptr<Pager>(
      new Pager(std::move(userfaultfd), std::move(wake_up), memory, std::move(fatal)));
}

Pager::Pager(Fd userfaultfd, Fd wake_up, const Mapping& memory, FatalHandler fatal)
    : userfaultfd_(std::move(userfaultfd)),
      wake_up_(std::move(wake_up)),
      memory_(memory),
      thread_([this, fatal = std::move(fatal)](const std::stop_token& stop) {
        if (const Result<> result = Loop(stop); !result) fatal(result.error());
      }) {}

Pager::~Pager() {
  thread_.request_stop();
  eventfd_write(wake_up_.get(), 1);
}

Result<> Pager::Guard(DemandChannel channel, const std::vector<Range>& ranges) {
  const std::scoped_lock lock(mutex_);
  for (const Range& range : ranges) {
    // Never undone: once the layer is complete, no page of the range is missing.
    TRY(Register(memory_.data() + range.start, range.size()));
    unfinished_.Assign(range, channel.layer());
  }
  channels_.push_back(std::move(channel));
  eventfd_write(wake_up_.get(), 1);
  return {};
}

bool Pager::IsIdle() {
  const std::scoped_lock lock(mutex_);
  return channels_.empty();
}

Result<> Pager::Register(const char* start, uint64_t size) const {
  uffdio_register request{.range = {reinterpret_cast<uintptr_t>(start), size},
                          .mode = UFFDIO_REGISTER_MODE_MISSING};
  if (ioctl(userfaultfd_.get(), UFFDIO_REGISTER, &request) < 0) return Errno("guard a layer");
  return {};
}

Result<Mapping> Pager::OpenForFilling(const Fd& layer) const {
  Mapping window = TRY(Mapping::OfFile(layer.get(), memory_.size(), PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_NORESERVE));
  TRY(Register(window.data(), window.size()));
  return window;
}

Result<> Pager::Fill(const Mapping& window, const Mapping& from, Range range) const {
  return Copy(window.data() + range.start, from.data() + range.start, range.size());
}

Result<> Pager::Copy(char* to, const char* from, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    uffdio_copy request{.dst = reinterpret_cast<uintptr_t>(to + done),
                        .src = reinterpret_cast<uintptr_t>(from + done),
                        .len = size - done,
                        .mode = UFFDIO_COPY_MODE_DONTWAKE};
    if (ioctl(userfaultfd_.get(), UFFDIO_COPY, &request) < 0 && errno != EAGAIN) {
      return Errno("copy guest memory");
    }
    done += std::max<int64_t>(request.copy, 0);
  }
  return {};
}

Result<> Pager::Apply(const store::Patch& patch, const ExtentMap& map) {
  const Mapping pages = TRY(Mapping::Reserve(store::kMaxPatchBytes));
  TRY(pages.Map({0, pages.size()}, patch.pages->fd, MAP_PRIVATE));
  madvise(pages.data(), TotalSize(patch.ranges), MADV_POPULATE_READ);
  TRY(Register(memory_.data(), memory_.size()));
  for (const char* from = pages.data(); const Range& whole : patch.ranges) {
    for (const Extent& part : map.Slice(whole)) {
      TRY(Copy(memory_.data() + part.range.start, from, part.range.size()));
      from += part.range.size();
    }
  }
  const std::scoped_lock lock(mutex_);
  for (const Range& range : unfinished_.Holes({0, memory_.size()})) {
    uffdio_range done{reinterpret_cast<uintptr_t>(memory_.data() + range.start), range.size()};
    if (ioctl(userfaultfd_.get(), UFFDIO_UNREGISTER, &done) < 0) return Errno("patch guest memory");
  }
  return {};
}

Result<> Pager::Loop(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    std::vector<pollfd> fds = {{wake_up_.get(), POLLIN, 0}, {userfaultfd_.get(), POLLIN, 0}};
    for (const DemandChannel& channel : channels_) fds.push_back({channel.fd(), POLLIN, 0});
    lock.unlock();
    TRY(Poll(fds, kNoDeadline));
    lock.lock();

    eventfd_t ignored = 0;
    if (fds[0].revents != 0) eventfd_read(wake_up_.get(), &ignored);
    if (fds[1].revents != 0) ForwardFaults();
    auto next = channels_.begin();
    for (const pollfd& polled : std::span(fds).subspan(2)) {
      const auto channel = next++;
      if (polled.revents == 0) continue;
      const std::optional<Range> arrived = TRY(channel->Receive(Clock::now()));
      Wake(arrived.value_or(Range{0, memory_.size()}));
      if (arrived) continue;
      for (const auto& [range, layer] : unfinished_.Extents()) {
        if (layer == channel->layer()) unfinished_.Assign(range, nullptr);
      }
      channels_.erase(channel);
    }
  }
  return {};
}

void Pager::ForwardFaults() {
  uffd_msg message{};
  while (read(userfaultfd_.get(), &message, sizeof message) == sizeof message) {
    const uint64_t at = message.arg.pagefault.address - reinterpret_cast<uintptr_t>(memory_.data());
    const Range page{at, at + kPageBytes};
    const auto channel =
        std::ranges::find(channels_, unfinished_.Slice(page).front().layer, &DemandChannel::layer);
    if (channel != channels_.end()) {
      channel->Send(page);
    } else {
      Wake(page);
    }
  }
}

void Pager::Wake(Range range) const {
  uffdio_range pages{reinterpret_cast<uintptr_t>(memory_.data() + range.start), range.size()};
  ioctl(userfaultfd_.get(), UFFDIO_WAKE, &pages);
}

}  // namespace ramet::vmm
