#include "shim/store/memfd.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ramet::store {

Result<Fd> MakeMemfd(const char* name, uint64_t size) {
  Fd fd = TRY(Own(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a memfd"));
  if (ftruncate(fd.get(), static_cast<off_t>(size)) < 0 ||
      fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0) {
    return Errno("size a memfd");
  }
  return fd;
}

Result<> Seal(const Fd& memfd) {
  // The kernel gives up after 150 ms if a page is still pinned, as by another VM's page fault.
  for (int tries = 200; fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_WRITE) < 0; --tries) {
    if (errno != EBUSY || tries == 0) return Errno("seal a layer");
  }
  return {};
}

bool IsSealed(const Fd& memfd) {
  const int seals = fcntl(memfd.get(), F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_WRITE) != 0;
}

}  // namespace ramet::store
