// An image's layers: as any bytes, and as well-formed archives of any members.
#include "shim/store/unpack/unpack.h"

#include "test/fuzz/fuzz.h"
#include "test/unit/unpack/tar.h"

namespace ramet {
namespace {

constexpr store::TreeSize kLimit{.bytes = 4 * store::kMiB, .files = 100};

Result<store::DiskState> Apply(const store::DiskState& below, Fd archive) {
  std::vector<Fd> archives;
  archives.push_back(std::move(archive));
  store::Top top{.write = Fd(memfd_create("top", MFD_CLOEXEC))};
  top.read = Must(Duplicate(top.write.get()));
  const Fd written = Must(Duplicate(top.write.get()));
  auto disk = unpack::Unpack(below, archives, std::move(top), kLimit, [](uint64_t) {});
  Require(store::UsageOf(written).bytes <= 2 * kLimit.bytes);
  Require(!disk || (disk->bytes >= below.bytes && disk->bytes % store::kPageBytes == 0));
  return disk;
}

std::string TakePath(Input& input) {
  constexpr std::array kNames = {"a", "b", "c", "..", ".", "", ".wh.a", ".wh.b", ".wh..wh..opq"};
  std::string path;
  for (int count = input.Take() % 4; count >= 0; --count) {
    const size_t choice = input.Take() % (kNames.size() + 1);
    path += choice < kNames.size() ? kNames.at(choice) : input.Bytes(input.Take());
    if (count > 0) path += '/';
  }
  return path;
}

unpack::Member TakeMember(Input& input) {
  constexpr std::array<mode_t, 6> kTypes = {S_IFREG, S_IFDIR, S_IFLNK, 0, S_IFCHR, S_IFIFO};
  constexpr std::array kAttributes = {"user.a", "trusted.", "system.posix_acl_access"};
  unpack::Member member{.path = TakePath(input), .mode = kTypes.at(input.Take() % kTypes.size())};
  member.data = TakePath(input);
  if (S_ISREG(member.mode)) member.data.resize(input.Take<uint16_t>(), input.Take<char>());
  for (int count = input.Take() % 3; count > 0; --count) {
    std::string& value = member.extended[kAttributes.at(input.Take() % kAttributes.size())];
    value = input.Bytes(input.Take() % 64);
    if (input.Take() % 4 == 1) value.resize(input.Take<uint16_t>() % 4200);
  }
  return member;
}

}  // namespace

void Fuzz(const std::string& bytes) {
  Fd raw(memfd_create("tar", MFD_CLOEXEC));
  Must(WriteAllAt(raw.get(), bytes, 0));
  (void)Apply({}, std::move(raw));

  Input input(bytes);
  store::DiskState disk;
  for (int layers = 0; layers < 4 && !input.empty(); ++layers) {
    std::vector<unpack::Member> members;
    for (int count = input.Take() % 8; count > 0; --count) members.push_back(TakeMember(input));
    if (const auto next = Apply(disk, unpack::Tar(members))) disk = *next;
  }
}

}  // namespace ramet
