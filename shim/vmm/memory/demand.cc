#include "shim/vmm/memory/demand.h"

#include <sys/socket.h>

#include <array>

#include "lib/base/frame.h"

namespace ramet::vmm {
namespace {

Error Lost() {
  return {"the VM that this one was forked from died before its memory had been copied",
          kLayerLost};
}

}  // namespace

Result<std::optional<DemandChannel>> DemandChannel::Open(const LayerRef& layer) {
  if (!layer->copier || IsSealed(layer->fd)) return std::optional<DemandChannel>();
  auto [near, far] = TRY(SocketPair(SOCK_SEQPACKET));
  if (SendFrame(layer->copier.get(), "", After(std::chrono::seconds(30)), std::array{far.get()})) {
    return std::optional(DemandChannel(layer, std::move(near)));
  }
  if (IsSealed(layer->fd)) return std::optional<DemandChannel>();
  return Lost();
}

void DemandChannel::Send(Range range) const {
  (void)send(fd(), &range, sizeof range, MSG_DONTWAIT | MSG_NOSIGNAL);
}

Result<std::optional<Range>> DemandChannel::Receive(Deadline deadline) const {
  TRY(Poll(fd(), POLLIN, deadline).In("wait for an ancestor's memory"));
  Range range;
  if (recv(fd(), &range, sizeof range, MSG_DONTWAIT) == sizeof range) return std::optional(range);
  if (IsSealed(layer_->fd)) return std::optional<Range>();
  return Lost();
}

}  // namespace ramet::vmm
