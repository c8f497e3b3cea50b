#include "shim/vmm/log.h"

#include <unistd.h>

#include <mutex>
#include <string>

#include "lib/base/fd.h"

namespace ramet::vmm {

void Log(std::string_view text) {
  constexpr off_t kMaxBytes = off_t{256} << 10;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const off_t size = lseek(STDERR_FILENO, 0, SEEK_CUR);
  if (size + std::ssize(text) > kMaxBytes) {
    std::string kept(kKeptLogBytes, '\0');
    if (pread(STDERR_FILENO, kept.data(), kKeptLogBytes, size - kKeptLogBytes) < 0) return;
    if (ftruncate(STDERR_FILENO, 0) < 0 || lseek(STDERR_FILENO, 0, SEEK_SET) < 0) return;
    (void)WriteAll(STDERR_FILENO, kept);
  }
  (void)WriteAll(STDERR_FILENO, text);
}

}  // namespace ramet::vmm
