#include "shim/husk/disk/uploads.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "lib/base/file.h"
#include "shim/store/saved/blob.h"

namespace ramet::husk {
namespace {

constexpr std::chrono::hours kUploadLifetime{24};
// One that was used this recently may be about to be copied, or still be coming.
constexpr std::chrono::minutes kUploadInUse{10};
constexpr size_t kUploadChunkBytes = size_t{2} << 20;

struct StoredUpload {
  std::string path;
  uint64_t bytes = 0;
};

// By how long each has been unused, the longest first.
auto UploadsUnder(const std::string& directory) {
  namespace fs = std::filesystem;
  std::multimap<Clock::duration, StoredUpload, std::greater<>> found;
  std::error_code error, gone;
  for (fs::recursive_directory_iterator it(directory, error); !error && it != end(it);
       it.increment(error)) {
    const uint64_t bytes = it->file_size(gone);
    if (gone) continue;
    const auto used = it->last_write_time(gone);
    if (!gone) found.insert({fs::file_time_type::clock::now() - used, {it->path(), bytes}});
  }
  return found;
}

}  // namespace

Uploads::Uploads(std::string directory, uint64_t keep_free_bytes, Limits limits)
    : directory_(std::move(directory)),
      keep_free_bytes_(keep_free_bytes),
      limits_(limits),
      expirer_([this](const std::stop_token& stop) {
        while (Sleep(kUploadInUse, stop)) Expire();
      }) {}

Result<> Uploads::Write(const WriteUploadRequest& request) {
  const std::string path = Cat(directory_, '/', request.ref().ns(), '/', request.ref().id());
  const std::string draft = Cat(path, '.', request.attempt());
  Result<> written = Append(request, draft);
  if (written && request.last() && link(draft.c_str(), path.c_str()) < 0 && errno != EEXIST)
    written = Errno("keep the upload");
  if (!written || request.last()) unlink(draft.c_str());
  return written;
}

Result<> Uploads::Append(const WriteUploadRequest& request, const std::string& draft) {
  const std::string folder = Cat(directory_, '/', request.ref().ns());
  const std::string& data = request.data();
  if (request.offset() + data.size() > limits_.upload_bytes)
    return Error{Cat("an upload can have at most ", limits_.upload_bytes >> 20, " MiB"), EINVAL};
  TRY(MakeDirectories(folder));
  TRY(MakeRoom(folder, data.size()));
  const Fd file = TRY(Open(draft, O_WRONLY | O_CREAT));
  if (std::cmp_not_equal(lseek(file.get(), 0, SEEK_END), request.offset()))
    return Fail("the upload's earlier parts are gone; send it again");
  TRY(store::CheckRoom(file, data.size(), keep_free_bytes_));
  TRY(WriteAll(file.get(), data));
  if (request.last() && fsync(file.get()) < 0) return Errno("sync the upload");
  return {};
}

Result<> Uploads::MakeRoom(const std::string& folder, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto stored = UploadsUnder(folder);
  size_t files = stored.size();
  for (const auto& [unused, upload] : stored) bytes += upload.bytes;
  for (const auto& [unused, upload] : stored) {
    if (bytes <= limits_.namespace_bytes && files <= limits_.namespace_files) break;
    if (unused < kUploadInUse) {
      return Error{Cat("the namespace's uploads of the last ", kUploadInUse.count(),
                       " minutes have reached ", limits_.namespace_bytes >> 20, " MiB or ",
                       limits_.namespace_files, " files"),
                   ENOSPC};
    }
    unlink(upload.path.c_str());
    bytes -= upload.bytes;
    --files;
  }
  return {};
}

Result<std::string> Uploads::Read(const ReadUploadRequest& request) const {
  const Fd file =
      TRY(Open(Cat(directory_, '/', request.ref().ns(), '/', request.ref().id()), O_RDONLY));
  futimens(file.get(), nullptr);
  std::string data(kUploadChunkBytes, '\0');
  const ssize_t count =
      pread(file.get(), data.data(), data.size(), static_cast<off_t>(request.offset()));
  if (count < 0) return Errno("read the upload");
  data.resize(count);
  return data;
}

void Uploads::Expire() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [unused, upload] : UploadsUnder(directory_)) {
    const bool is_draft = std::filesystem::path(upload.path).has_extension();
    if (unused > (is_draft ? Clock::duration(kUploadInUse) : kUploadLifetime))
      unlink(upload.path.c_str());
  }
}

}  // namespace ramet::husk
