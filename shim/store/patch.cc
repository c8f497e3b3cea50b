#include "shim/store/patch.h"

#include <climits>

#include "shim/store/scatter.h"

namespace ramet::store {

Result<> Apply(const Patch& patch, std::span<char> memory) {
  Scatter to;
  for (const Range& range : patch.ranges) to.Add(memory.data() + range.start, range.size());
  for (size_t done = 0; done < to.size();) {
    const Scatter rest = to.Part(done);
    const ssize_t count = preadv(patch.pages->fd.get(), rest.pieces().data(),
                                 std::min(rest.count(), IOV_MAX), static_cast<off_t>(done));
    if (count < 0) return Errno("read the snapshot's patch");
    if (count == 0) return Fail("the snapshot's patch is too short");
    done += count;
  }
  return {};
}

}  // namespace ramet::store
