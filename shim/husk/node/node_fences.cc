// Telling a node's guests when its Lease was last renewed. The time is kept in the run directory,
// so that a husk's restart neither fences a guest nor gives it longer.

#include <charconv>

#include "shim/husk/node/node.h"

namespace ramet::husk {

std::string Node::RenewalPath() const { return deps_.options.run_directory + "/lease-renewed"; }

void Node::RecoverRenewal() {
  const Result<std::string> text = deps_.host.files.Read(RenewalPath());
  int64_t ticks = 0;
  if (text) std::from_chars(text->data(), text->data() + text->size(), ticks);
  // The clock is the node's, and begins again only at a reboot.
  const Clock::time_point renewed{Clock::duration(ticks)};
  if (renewed <= Clock::now()) deps_.lease_renewed = renewed;
}

void Node::OnLeaseRenewed(Clock::time_point sent) {
  deps_.lease_renewed = sent;
  bool some_have_fences = false;
  for (const std::shared_ptr<Guest>& guest : ListGuests())
    some_have_fences |= guest->UpdateFence(sent);
  // Last, so that the journal has each lapse by then. If this fails or is cut short, the next husk
  // reads an earlier time, which at worst has the operator confirm them all.
  auto& files = deps_.host.files;
  if (some_have_fences) {
    (void)files.Write(RenewalPath(), Cat(sent.time_since_epoch().count()));
  } else if (files.Read(RenewalPath())) {
    (void)files.Remove(RenewalPath());
  }
}

}  // namespace ramet::husk
