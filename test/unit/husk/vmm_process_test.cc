// A VMM's process, and the cgroup of all of them in a folder that stands for cgroupfs.

#include <fcntl.h>

#include "lib/base/file.h"
#include "shim/husk/vmm/cgroup.h"
#include "shim/husk/vmm/spawn.h"
#include "test/unit/results.h"

namespace ramet::husk {
namespace {

TEST(SpawnAsInit, GivesANamespaceASessionAndOnlyItsDescriptors) {
  const TemporaryDirectory folder = Must(TemporaryDirectory::Create());
  const Fd out = Must(Open(folder.path() + "/out", O_WRONLY | O_CREAT));
  const Fd inheritable(fcntl(out.get(), F_DUPFD, 9));
  const std::string script = Cat("echo $$ >&3; test ! -e /proc/self/fd/", inheritable.get());
  const Process child =
      Must(SpawnAsInit({"sh", "-c", script}, std::array{-1, -1, -1, out.get()}, Fd()));
  EXPECT_EQ(getsid(child.pid()), child.pid());
  EXPECT_EQ(Must(child.Wait(After(std::chrono::seconds(60)))), 0);
  EXPECT_EQ(Must(ReadFile(folder.path() + "/out")), "1\n");
}

TEST(SpawnAsInit, SaysWhyItCannot) {
  EXPECT_THAT(ErrorOf(SpawnAsInit({"/absent"}, {}, Fd())),
              testing::HasSubstr("run /absent: No such file"));
  const Fd no_cgroup = Must(Open("/", O_RDONLY));
  EXPECT_THAT(ErrorOf(SpawnAsInit({"true"}, {}, no_cgroup)), testing::HasSubstr("in its cgroup"));
}

TEST(ParentCgroup, WeighsAsMuchAsThePodsAndHasNoSwap) {
  const TemporaryDirectory root = Must(TemporaryDirectory::Create());
  const auto write = [&](const std::string& cgroup, const char* file, const char* value) {
    Must(MakeDirectories(Cat(root.path(), "/", cgroup)));
    Must(WriteFile(Cat(root.path(), "/", cgroup, "/", file), value));
  };
  const Options options{.cgroup = root.path() + "/ramet"};
  const auto weight = [&] {
    Must(Cgroup::MakeParent(options));
    return Must(ReadFile(options.cgroup + "/cpu.weight"));
  };
  write("ramet", "memory.swap.max", "max\n");
  write("system.slice", "cpu.weight", "100\n");
  write("kubepods.slice", "cpu.weight", "2500\n");
  EXPECT_EQ(weight(), "2500");
  EXPECT_EQ(Must(ReadFile(options.cgroup + "/memory.swap.max")), "0");
  write("kubepods.slice", "cpu.weight", "79\n");
  EXPECT_EQ(weight(), "100");
}

}  // namespace
}  // namespace ramet::husk
