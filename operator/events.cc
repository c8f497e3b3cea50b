#include "operator/events.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <nlohmann/json.hpp>

#include "operator/log.h"
#include "operator/sandbox.h"

namespace ramet::op {
namespace {

constexpr size_t kMaxPending = 4096;
// The API's limit is 1,024, and a character that is cut in two grows when it is replaced.
constexpr size_t kMaxNoteBytes = 1000;

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

kube::Json ManifestOf(const Events::Event& event) {
  return {{"apiVersion", kube::kEvents.api_version},
          {"kind", "Event"},
          {"metadata", {{"name", Cat(event.name, ".", event.time.time_since_epoch().count())}}},
          {"regarding",
           {{"apiVersion", kSandboxes.api_version},
            {"kind", event.kind},
            {"namespace", event.ns},
            {"name", event.name},
            {"uid", event.uid}}},
          {"eventTime", kube::FormatMicroTime(event.time)},
          {"reportingController", "ramet.dev/operator"},
          {"reportingInstance", HostName()},
          {"action", "Reconcile"},
          {"type", event.warning ? "Warning" : "Normal"},
          {"reason", event.reason},
          {"note", event.note.substr(0, kMaxNoteBytes)}};
}

}  // namespace

Events::Events(kube::Client client)
    : client_(std::move(client)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Events::Record(Event event) {
  (event.warning ? LogWarning
                 : LogInfo)(Cat(event.ns, "/", event.name, ": ", event.reason, ": ", event.note));
  const std::lock_guard lock(mutex_);
  if (pending_.size() < kMaxPending) pending_.push_back(std::move(event));
  added_.notify_one();
}

void Events::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [&] { return !pending_.empty(); })) {
    const Event event = std::move(pending_.front());
    pending_.pop_front();
    lock.unlock();
    const auto posted = client_.Until(stop).Create(kube::kEvents, event.ns, ManifestOf(event));
    if (!posted) LogWarning(Cat("post an Event: ", posted.error().message));
    lock.lock();
  }
}

}  // namespace ramet::op
