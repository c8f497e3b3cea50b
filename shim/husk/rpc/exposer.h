// Serves /metrics. prometheus-cpp has a server for that, but Debian's can't listen on IPv6.
#pragma once

#include <functional>

#include "lib/base/host_port.h"

namespace ramet::husk {

// For as long as the process lives. `render` gives Prometheus's text format.
Result<> ExposeMetrics(const HostPort& address, std::function<std::string()> render);

}  // namespace ramet::husk
