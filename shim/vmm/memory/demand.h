// How a process gets a page of an unfinished layer ahead of its turn.
//
// It sends the layer's copier one end of a socket pair, and then Ranges on the other. The copier
// echoes each once the layer has it. When the copier closes the channel, the layer is either
// sealed, and so complete, or lost.
#pragma once

#include <optional>

#include "shim/vmm/memory/mapping.h"

namespace ramet::vmm {

// The Error::code of a layer whose copier has gone without completing it.
inline constexpr int kLayerLost = EOWNERDEAD;

class DemandChannel {
 public:
  // Nothing if the layer is complete.
  static Result<std::optional<DemandChannel>> Open(const LayerRef& layer);

  const LayerRef& layer() const { return layer_; }
  // Readable when Receive has something.
  int fd() const { return socket_.get(); }

  // Never blocks. A demand that is dropped is met by the layer's completion.
  void Send(Range range) const;
  // A range that has arrived, or nothing if the layer is complete.
  Result<std::optional<Range>> Receive(Deadline deadline) const;

 private:
  DemandChannel(LayerRef layer, Fd socket) : layer_(std::move(layer)), socket_(std::move(socket)) {}

  LayerRef layer_;
  Fd socket_;
};

}  // namespace ramet::vmm
