#include "shim/store/unpack/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "shim/store/unpack/tree.h"

namespace ramet::unpack {
namespace {

constexpr std::string_view kWhiteout = ".wh.";
constexpr std::string_view kOpaque = ".wh..wh..opq";
constexpr size_t kReadBytes = 256 << 10;
constexpr int64_t kTarBlockBytes = 512;

// Labels are of the machine that built the image, and ext4 has no other namespaces.
bool IsKept(std::string_view name) {
  if (name == "security.selinux" || name.starts_with("trusted.overlay.")) return false;
  return name.starts_with("user.") || name.starts_with("trusted.") ||
         name.starts_with("security.") || name == "system.posix_acl_access" ||
         name == "system.posix_acl_default";
}

Result<Attributes> AttributesOf(archive_entry* entry) {
  const int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
  if (!std::in_range<uint32_t>(uid) || !std::in_range<uint32_t>(gid)) {
    return Fail("its owner is out of range");
  }
  Attributes attributes{archive_entry_filetype(entry) | (archive_entry_perm(entry) & ALLPERMS),
                        static_cast<uint32_t>(uid), static_cast<uint32_t>(gid),
                        archive_entry_mtime(entry), archive_entry_rdev(entry)};
  if (S_ISLNK(attributes.mode)) attributes.mode = S_IFLNK | ACCESSPERMS;
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
    if (!IsKept(name)) continue;
    if (std::string_view(name).size() > XATTR_NAME_MAX || size > store::kPageBytes) {
      return Fail("its extended attribute ", Printable(name), " is too large");
    }
    attributes.extended[name].assign(static_cast<const char*>(value), size);
  }
  return attributes;
}

std::string_view TextOf(const char* text) { return text == nullptr ? "" : text; }

// One tar file.
class Archive {
 public:
  Archive(Tree& tree, store::TreeSize limit, std::function<void(uint64_t)> progress)
      : tree_(tree), limit_(limit), progress_(std::move(progress)) {}

  uint64_t bytes_read() const { return archive_filter_bytes(reader_.get(), -1); }

  Result<> Apply(const Fd& file) {
    archive_read_support_filter_gzip(reader_.get());
    archive_read_support_filter_zstd(reader_.get());
    archive_read_support_format_tar(reader_.get());
    archive_read_support_format_empty(reader_.get());
    if (archive_read_open_fd(reader_.get(), file.get(), kReadBytes) != ARCHIVE_OK) return Failure();
    tree_.BeginLayer();
    // Some builders, such as `umoci insert`, stop at the last file's last byte.
    int64_t unpadded_end = -1;
    for (archive_entry* entry = nullptr;;) {
      // It warns of a name that isn't ASCII, and gives its bytes as they are.
      const int status = archive_read_next_header(reader_.get(), &entry);
      if (status == ARCHIVE_EOF) return {};
      const int64_t position = archive_filter_bytes(reader_.get(), 0);
      if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {
        return position == unpadded_end ? Result<>() : Failure();
      }
      const std::string_view path = TextOf(archive_entry_pathname(entry));
      TRY(Count(entry));
      const int64_t size = archive_entry_size(entry);
      unpadded_end = size % kTarBlockBytes != 0 ? position + size : -1;
      if (Result<> applied = ApplyEntry(path, entry); !applied) {
        return std::move(applied).In(Printable(path, 200));
      }
      progress_(bytes_read());
    }
  }

 private:
  Error Failure() const {
    const std::string_view why = TextOf(archive_error_string(reader_.get()));
    return Fail("a layer is not a whole tar archive: ", Printable(why, 200));
  }

  // Holes, links and what is later replaced take no room, but they do take time.
  Result<> Count(archive_entry* entry) {
    const auto size = static_cast<uint64_t>(archive_entry_size(entry));
    if (size > limit_.bytes - seen_.bytes) {
      return Fail("it is larger than ", limit_.bytes >> 20, " MiB");
    }
    seen_.bytes += size;
    if (++seen_.files > limit_.files) return Fail("it has more than ", limit_.files, " files");
    return {};
  }

  Result<> ReadData(std::span<char> buffer) const {
    while (!buffer.empty()) {
      const la_ssize_t count = archive_read_data(reader_.get(), buffer.data(), buffer.size());
      if (count < 0) return Failure();
      // A sparse file can end in a hole.
      if (count == 0) std::ranges::fill(buffer, 0);
      buffer = buffer.subspan(count == 0 ? buffer.size() : count);
    }
    progress_(bytes_read());
    return {};
  }

  Result<> ApplyEntry(std::string_view path, archive_entry* entry) {
    if (path.size() >= PATH_MAX) return Fail("the path is too long");
    const auto [directory, name] = SplitPath(path);
    if (name == kOpaque) return tree_.Hide(directory, std::nullopt);
    if (name.starts_with(kWhiteout)) return tree_.Hide(directory, name.substr(kWhiteout.size()));
    if (const char* target = archive_entry_hardlink(entry)) return tree_.AddHardLink(path, target);

    const Attributes attributes = TRY(AttributesOf(entry));
    switch (attributes.mode & S_IFMT) {
      case S_IFREG:
        return TRY(tree_.Add(path, attributes))
            .SetContents(archive_entry_size(entry), std::bind_front(&Archive::ReadData, this));
      case S_IFLNK:
        return TRY(tree_.Add(path, attributes)).SetTarget(TextOf(archive_entry_symlink(entry)));
      case S_IFDIR:
      case S_IFCHR:
      case S_IFBLK:
      case S_IFIFO:
        TRY(tree_.Add(path, attributes));
        return {};
      default:
        return Fail("it is of an unknown type");
    }
  }

  Tree& tree_;
  const store::TreeSize limit_;
  const std::function<void(uint64_t)> progress_;
  const std::unique_ptr<archive, int (*)(archive*)> reader_{archive_read_new(), archive_read_free};
  store::TreeSize seen_;
};

}  // namespace

Result<store::DiskState> Unpack(store::DiskState below, const std::vector<Fd>& archives,
                                store::Top top, store::TreeSize limit,
                                const std::function<void(uint64_t bytes)>& progress) {
  // The top is zero wherever it has no extent.
  if (!below.base) below.base = store::MakeLayer(TRY(Duplicate(top.read.get())));
  store::Disk disk(std::move(below), std::move(top));
  Volume volume = TRY(Volume::Open(disk, limit));
  Tree tree = TRY(Tree::Open(volume));
  for (uint64_t done = 0; const Fd& file : archives) {
    Archive archive(tree, limit, [&](uint64_t bytes) { progress(done + bytes); });
    TRY(archive.Apply(file));
    done += archive.bytes_read();
  }
  TRY(tree.Finish());
  const uint64_t bytes = TRY(volume.Close());
  store::DiskState state = disk.Fork({});
  state.bytes = bytes;
  return state;
}

}  // namespace ramet::unpack
