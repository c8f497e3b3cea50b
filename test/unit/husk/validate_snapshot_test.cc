#include "shim/husk/vmm/validate_snapshot.h"

#include <fcntl.h>

#include "shim/store/disk.h"
#include "shim/store/memfd.h"
#include "test/unit/results.h"

namespace ramet::husk {
namespace {

using testing::HasSubstr;

constexpr uint64_t kBytes = 128 * store::kMiB;

// Of an honest VMM's snapshot, with a layer of memory and one of disk, after `change`.
std::string Verdict(const std::function<void(snapshot::Snapshot&, std::vector<Fd>&)>& change) {
  Shape shape;
  shape.set_cpus(1);
  shape.set_memory_bytes(kBytes);
  Snapshot snapshot;
  snapshot::Snapshot& state = snapshot.state;
  state.set_memory_bytes(kBytes);
  state.mutable_machine()->add_vcpus();
  snapshot.fds.push_back(Must(store::MakeMemfd("memory", kBytes)));
  snapshot.fds.push_back(Must(store::MakeTop("/tmp")).write);
  state.add_layers()->set_fd(0);
  state.add_layers()->set_fd(1);
  state.mutable_memory()->add_starts(0);
  state.mutable_memory()->add_lengths(kBytes);
  state.mutable_memory()->add_layers(0);
  state.add_disks()->set_base(1);

  change(state, snapshot.fds);
  if (const Result<> taken = ValidateSnapshot(snapshot, shape); !taken)
    return taken.error().message;
  for (const Fd& fd : snapshot.fds) EXPECT_EQ(fcntl(fd.get(), F_GETFL) & O_ACCMODE, O_RDONLY);
  return "taken";
}

TEST(Custody, KeepsOnlyReadOnlyLayers) {
  EXPECT_EQ(Verdict([](auto&, auto&) {}), "taken");
  const std::string from_disk = Cat("sha256:", std::string(64, 'f'), "/", UINT64_MAX);
  EXPECT_EQ(Verdict([&](auto& state, auto&) { state.mutable_layers(0)->set_id(from_disk); }),
            "taken");
}

TEST(Custody, RefusesAVmmThatLies) {
  const auto expect = [](const char* cause, const auto& change) {
    EXPECT_THAT(Verdict(change), HasSubstr(cause));
  };
  expect("another shape", [](auto& state, auto&) { state.set_memory_bytes(2 * kBytes); });
  expect("another shape", [](auto& state, auto&) { state.set_memory_bytes(kBytes / 2); });
  expect("another shape", [](auto& state, auto&) { state.mutable_machine()->add_vcpus(); });
  expect("malformed", [](auto& state, auto&) { state.mutable_memory()->set_layers(0, 2); });
  expect("no base", [](auto& state, auto&) { state.mutable_disks(0)->set_base(2); });
  expect("descriptor 9", [](auto& state, auto&) { state.mutable_layers(0)->set_copier_fd(9); });
  expect("descriptor 0", [](auto& state, auto&) { state.mutable_layers(1)->set_fd(0); });
  expect("descriptor 1", [](auto&, auto& fds) { fds[1] = Must(Open("/dev/null", O_RDONLY)); });
  expect("of a fixed size", [](auto&, auto& fds) { std::swap(fds[0], fds[1]); });
  expect("no layer's", [](auto&, auto& fds) { fds.push_back(Must(Duplicate(fds[0].get()))); });
}

}  // namespace
}  // namespace ramet::husk
