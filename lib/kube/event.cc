#include "lib/kube/event.h"

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

namespace ramet::kube {

Result<> PostEvent(const Client& client, const Event& event, std::string_view program,
                   std::string_view action) {
  // The API's limit is 1,024, and a character that is cut in two grows when it is replaced.
  constexpr size_t kMaxNoteBytes = 1000;
  TRY(client.Create(
      kEvents, event.ns,
      {{"apiVersion", kEvents.api_version},
       {"kind", "Event"},
       {"metadata", {{"name", Cat(event.name, ".", event.time.time_since_epoch().count())}}},
       {"regarding",
        {{"apiVersion", "ramet.dev/v1"},
         {"kind", event.kind},
         {"namespace", event.ns},
         {"name", event.name},
         {"uid", event.uid}}},
       {"eventTime", FormatMicroTime(event.time)},
       {"reportingController", Cat("ramet.dev/", program)},
       {"reportingInstance", HostName()},
       {"action", action},
       {"type", event.warning ? "Warning" : "Normal"},
       {"reason", event.reason},
       {"note", event.note.substr(0, kMaxNoteBytes)}}));
  return {};
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace ramet::kube
