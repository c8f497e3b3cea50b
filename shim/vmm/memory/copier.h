// Fills a layer from pages that were moved aside, first where its mappers are waiting.
#pragma once

#include <list>
#include <vector>

#include "shim/vmm/memory/pager.h"

namespace ramet::vmm {

class Copier {
 public:
  // `aside` has `extents` mapped as the source had them. `joins` is the far end of Layer::copier.
  // Without a pager, nothing may map the layer until it is complete.
  Copier(Fd layer, Fd joins, const Mapping& aside, const std::vector<Extent>& extents,
         const Pager* pager);

  // Copies everything and seals the layer. Destruction tells the mappers, however it went.
  Result<> Run();

 private:
  struct Chunk {
    Extent from;
    bool done = false;
  };

  Result<> Copy(Chunk& chunk);
  Result<> Serve();
  // False once the mapper has gone.
  Result<bool> Answer(const Fd& mapper);

  Fd layer_;
  Fd joins_;
  const Mapping& aside_;
  const Pager* const pager_;
  std::optional<Mapping> window_;
  std::vector<Chunk> chunks_;
  std::list<Fd> mappers_;
  // To the copiers of the older layers under `aside_`; empty once one is complete.
  std::map<LayerRef, std::optional<DemandChannel>> older_;
};

}  // namespace ramet::vmm
