// ramet-vmm: runs one virtual machine for the husk, or in the same jail is its node's keeper.
// proto/vmm.proto and proto/keeper.proto say how it is started.
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "lib/base/jail.h"
#include "shim/keeper/keeper.h"
#include "shim/vmm/filter.h"
#include "shim/vmm/log.h"
#include "shim/vmm/server.h"

namespace ramet::vmm {
namespace {

Result<> Run(uid_t uid, bool keep) {
  if (getpid() != 1) return Fail("only ramet-husk starts this program");
  prctl(PR_SET_NAME, keep ? "ramet-keeper" : "ramet-dormant");
  // An arena for each thread would cost every VM its own page tables and heap.
  mallopt(M_ARENA_MAX, 1);

  std::optional<Vm> vm;
  MemoryHost host;
  TRY(EnterJail(uid, CLONE_NEWNET, [&]() -> Result<> {
    if (keep) return {};
    vm.emplace(TRY(Vm::Create()));
    host = TRY(MemoryHost::Open());
    return {};
  }));
  TRY(FilterSystemCalls());
  // Building the filter took pages that each VM would otherwise keep.
  malloc_trim(0);
  if (keep) return keeper::Serve(Fd(LISTENER));

  // The vCPUs' threads use it until the process ends.
  Machine* machine = TRY(Machine::Create(*std::move(vm), std::move(host), Fd(TAP))).release();
  return Serve(Fd(LISTENER), *machine);
}

}  // namespace
}  // namespace ramet::vmm

int main(int argc, char** argv) {
  const ramet::Result<> result = ramet::vmm::Run(argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 0,
                                                 argc > 2 && std::string_view(argv[2]) == "keep");
  if (!result) ramet::vmm::Log(ramet::Cat("ramet-vmm: ", result.error().message, "\n"));
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
