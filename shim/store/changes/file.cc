#include "shim/store/changes/file.h"

#include <algorithm>

#include "shim/store/changes/suspects.h"

namespace ramet::changes {
namespace {

constexpr uint64_t kPartBlocks = 64;

// A regular file that is on a disk.
class Blocks {
 public:
  struct Stretch {
    // Zero in a hole.
    uint64_t first = 0;
    uint64_t count = 0;
  };

  static Result<Blocks> Of(const File& file) {
    return Blocks(file, TRY(file.ext4->AllocationOf(file.inode.number())).data);
  }

  uint64_t count() const { return (bytes_ + kBlockBytes - 1) / kBlockBytes; }

  // The whole hole, or the bounded part, that begins at the file's block `logical`.
  Stretch At(uint64_t logical) const {
    const auto end = [](const Ext4::Run& run) { return run.logical + run.blocks.size(); };
    const auto run = std::ranges::upper_bound(runs_, logical, {}, end);
    const uint64_t left = count() - logical;
    if (run == runs_.end()) return {0, left};
    if (run->logical > logical) return {0, std::min(left, run->logical - logical)};
    return {run->blocks.start + (logical - run->logical),
            std::min({left, end(*run) - logical, kPartBlocks})};
  }

  // What the last block has past the file's end doesn't count.
  uint64_t Bytes(uint64_t logical, uint64_t count) const {
    return std::min(count * kBlockBytes, bytes_ - logical * kBlockBytes);
  }

  Result<std::string> Read(uint64_t logical, Stretch part) const {
    std::string data =
        part.first == 0 ? "" : TRY(ext4_->Read({part.first, part.first + part.count}));
    data.resize(Bytes(logical, part.count));
    return data;
  }

 private:
  Blocks(const File& file, std::vector<Ext4::Run> runs)
      : ext4_(file.ext4), bytes_(file.inode.size()), runs_(std::move(runs)) {}

  const Ext4* ext4_;
  uint64_t bytes_;
  std::vector<Ext4::Run> runs_;
};

Result<bool> SameOnDisk(const File& first, const File& second) {
  const Blocks these = TRY(Blocks::Of(first));
  const Blocks those = TRY(Blocks::Of(second));
  for (uint64_t at = 0, count = 0; at < these.count(); at += count) {
    Blocks::Stretch one = these.At(at), other = those.At(at);
    count = one.count = other.count = std::min(one.count, other.count);
    if (one.first == other.first &&
        (one.first == 0 ||
         Unshared(*first.ext4, *second.ext4, {one.first, one.first + count}).empty())) {
      continue;
    }
    if (TRY(these.Read(at, one)) != TRY(those.Read(at, other))) return false;
  }
  return true;
}

}  // namespace

Result<File> File::Of(Ext4& ext4, InodeNumber number) {
  if (number == 0) return File();
  agent::Inode inode = TRY(ext4.Describe(number));
  return File{std::move(inode), &ext4};
}

Result<std::optional<std::string>> File::ReadWhole() const {
  if (inode.size() > kMaxTextBytes && !text) return std::optional<std::string>();
  std::string whole = inode.link();
  TRY(Stream([&](uint64_t hole, const std::string& data) -> Result<> {
    whole.append(hole, '\0').append(data);
    return {};
  }));
  return std::optional(std::move(whole));
}

Result<> File::Stream(const std::function<Result<>(uint64_t, std::string)>& take) const {
  constexpr size_t kPartBytes = kPartBlocks * kBlockBytes;
  for (size_t at = 0; text && at < text->size(); at += kPartBytes) {
    TRY(take(0, text->substr(at, kPartBytes)));
  }
  if (text || type() != S_IFREG) return {};
  const Blocks blocks = TRY(Blocks::Of(*this));
  for (uint64_t at = 0; at < blocks.count();) {
    const Blocks::Stretch part = blocks.At(at);
    std::string data = part.first == 0 ? "" : TRY(blocks.Read(at, part));
    TRY(take(part.first == 0 ? blocks.Bytes(at, part.count) : 0, std::move(data)));
    at += part.count;
  }
  return {};
}

bool IsText(const std::optional<std::string>& bytes) {
  return bytes && bytes->find('\0') == std::string::npos;
}

Result<bool> SameContents(const File& first, const File& second) {
  const agent::Inode &one = first.inode, &other = second.inode;
  if (first.type() != second.type() || one.size() != other.size() || one.link() != other.link() ||
      one.device() != other.device()) {
    return false;
  }
  if (first.type() != S_IFREG) return true;
  if (!first.text && !second.text) return SameOnDisk(first, second);
  const std::optional<std::string> bytes = TRY(first.ReadWhole());
  return bytes == TRY(second.ReadWhole());
}

bool SameExtendedAttributes(const agent::Inode& first, const agent::Inode& second) {
  return std::ranges::equal(first.attributes(), second.attributes(),
                            [](const agent::Attribute& one, const agent::Attribute& other) {
                              return one.name() == other.name() && one.value() == other.value();
                            });
}

bool SameAttributes(const File& first, const File& second) {
  const agent::Inode &one = first.inode, &other = second.inode;
  return one.mode() == other.mode() && one.uid() == other.uid() && one.gid() == other.gid() &&
         SameExtendedAttributes(one, other);
}

Result<bool> Same(const File& first, const File& second) {
  return SameAttributes(first, second) ? SameContents(first, second) : false;
}

}  // namespace ramet::changes
