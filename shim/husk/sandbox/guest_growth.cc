// Giving a guest more memory and disk while it runs.
//
// The record says what it is growing to before its VMM is told, and until the guest has confirmed
// that. Both steps can be repeated, so a later husk, or a later call, finishes them.

#include <shared_mutex>

#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"
#include "shim/husk/sandbox/guest.h"
#include "shim/husk/sandbox/handshake.h"

namespace ramet::husk {

Result<Capacity::Reservation> Guest::ReserveGrowth(const Shape& from, const Shape& to) {
  const Capacity::Share before = deps_.capacity.ShareOf(from), after = deps_.capacity.ShareOf(to);
  const Capacity::Share more{after.memory - before.memory, after.disk - before.disk};
  // Held until the whole has been granted.
  Capacity::Reservation checked;
  if (more.memory > 0 || more.disk > 0) checked = TRY(deps_.capacity.Reserve(more));
  return deps_.capacity.Grant(after);
}

Result<> Guest::Resize(const Size& size) {
  {
    const std::scoped_lock alone(changing_);
    TRY(RunningVm());
    TRY(GrowMachine());
    const Shape from = record().vm().shape(), to = Grown(from, size);
    if (IsLarger(to, from)) {
      Capacity::Reservation reservation = TRY(ReserveGrowth(from, to));
      std::unique_lock lock(mutex_);
      TRY(JournalChange([&](VmRecord& each) { *each.mutable_vm()->mutable_growing_to() = to; }));
      if (vm_) reservation_.swap(reservation);
      lock.unlock();
      TRY(GrowMachine());
    }
  }
  // Users' calls needn't wait for the guest.
  const std::shared_lock steady(changing_);
  return GrowGuest();
}

Result<> Guest::GrowTo(const Size& size) {
  const Shape from = record().vm().shape(), to = Grown(from, size);
  if (!IsLarger(to, from)) return {};
  Update([&](Vm& vm) { *vm.mutable_growing_to() = to; });
  TRY(GrowMachine());
  return GrowGuest();
}

Result<> Guest::GrowMachine() {
  std::unique_lock lock(mutex_);
  if (!IsLarger(record_.vm().growing_to(), record_.vm().shape())) return {};
  const Shape to = record_.vm().growing_to();
  lock.unlock();
  const Result<> grown = TRY(PresentVm())->Grow(to);
  if (!grown && grown.error().code != EINVAL) return Because(Failure::INTERNAL, grown);
  Update([&](Vm& vm) {
    if (grown) *vm.mutable_shape() = to;
    if (!grown) vm.clear_growing_to();
  });
  return Because(Failure::START_FAILED, grown);
}

Result<> Guest::GrowGuest() {
  const Vm vm = record().vm();
  if (vm.has_growing_to()) TRY(AskToGrow(*TRY(PresentVm()), vm.shape()));
  Update([](Vm& each) { each.clear_growing_to(); });
  return {};
}

}  // namespace ramet::husk
