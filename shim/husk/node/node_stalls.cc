// Finding out which of a node's guests are waiting for room, or have been fenced.

#include "shim/husk/node/node.h"

namespace ramet::husk {
namespace {

constexpr auto kShortNodeInterval = std::chrono::seconds(2);
// Asking wakes every VMM, so a node that has room seldom does.
constexpr auto kRoomyNodeInterval = std::chrono::seconds(30);

}  // namespace

void Node::WatchStalls(const std::stop_token& stop) {
  for (Deadline due; Sleep(kShortNodeInterval, stop);) {
    for (const std::shared_ptr<Guest>& guest : ListGuests()) guest->UpdateFence();
    if (Clock::now() < due && !deps_.capacity.IsShort()) continue;
    std::unique_lock lock(mutex_);
    std::vector<std::weak_ptr<Guest>> guests;
    for (const auto& [key, guest] : guests_) guests.push_back(guest);
    lock.unlock();

    bool some_stalled = false;
    for (const std::weak_ptr<Guest>& each : guests) {
      if (const std::shared_ptr<Guest> guest = each.lock()) some_stalled |= guest->Regulate();
    }
    due = some_stalled ? Clock::now() : After(kRoomyNodeInterval);
  }
}

}  // namespace ramet::husk
