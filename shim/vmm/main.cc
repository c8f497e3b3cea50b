// ramet-vmm: runs one virtual machine for the husk. proto/vmm.proto says how it is started.
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "shim/vmm/log.h"
#include "shim/vmm/server.h"

namespace ramet::vmm {
namespace {

Result<> Run() {
  prctl(PR_SET_NAME, "ramet-dormant");
  // An arena for each thread would cost every VM its own page tables and heap.
  mallopt(M_ARENA_MAX, 1);
  TRY(WriteAll(Fd(CGROUP).get(), "0").In("join its cgroup; only ramet-husk starts this program"));
  // The vCPUs' threads use it until the process ends.
  Machine* machine = TRY(Machine::Create(Fd(TAP))).release();
  return Serve(Fd(LISTENER), *machine);
}

}  // namespace
}  // namespace ramet::vmm

int main() {
  const ramet::Result<> result = ramet::vmm::Run();
  if (!result) ramet::vmm::Log(ramet::Cat("ramet-vmm: ", result.error().message, "\n"));
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
