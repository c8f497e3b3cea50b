#include "shim/husk/resources/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "lib/control/egress.h"

namespace ramet::husk {
namespace {

using prometheus::Histogram;

void AddProxy(const proxy::Usage& usage, prometheus::Registry& registry) {
  prometheus::BuildGauge()
      .Name("ramet_proxy_connections")
      .Help("Guests' connections that the proxy holds.")
      .Register(registry)
      .Add({})
      .Set(static_cast<double>(usage.connections()));
  auto& decisions = prometheus::BuildCounter()
                        .Name("ramet_egress_decisions_total")
                        .Help("Decisions on guests' lookups, connections and requests.")
                        .Register(registry);
  for (int i = 0; i < std::min(usage.decisions_size(), Decision::Verdict_ARRAYSIZE); ++i) {
    decisions.Add({{"verdict", VerdictName(static_cast<Decision::Verdict>(i))}})
        .Increment(static_cast<double>(usage.decisions(i)));
  }
}

std::vector<prometheus::MetricFamily> FamiliesOf(const MemoryUsage& usage) {
  prometheus::Registry registry;
  const auto gauge = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  };
  const auto per_sandbox = [&](const char* name, const char* help,
                               uint64_t MemoryUsage::Sandbox::*field) {
    auto& family = gauge(name, help);
    for (const MemoryUsage::Sandbox& line : usage.sandboxes) {
      family.Add({{"namespace", line.ns}, {"sandbox", line.name}})
          .Set(static_cast<double>(line.*field));
    }
  };
  per_sandbox("ramet_sandbox_unique_bytes", "Guest memory that deleting it would free.",
              &MemoryUsage::Sandbox::unique_bytes);
  per_sandbox("ramet_sandbox_shared_bytes", "Layers of memory that something else holds too.",
              &MemoryUsage::Sandbox::shared_bytes);
  per_sandbox("ramet_sandbox_share_bytes", "Its even share of those layers among their holders.",
              &MemoryUsage::Sandbox::share_bytes);
  per_sandbox("ramet_sandbox_disk_bytes", "Disk space taken since it started or was last forked.",
              &MemoryUsage::Sandbox::disk_bytes);
  gauge("ramet_guest_memory_bytes", "All guest memory on the node, each layer counted once.")
      .Add({})
      .Set(static_cast<double>(usage.total_bytes));
  gauge("ramet_dormant_vmms", "VMMs that are ready for a guest.")
      .Add({})
      .Set(static_cast<double>(usage.dormant_vmms));
  gauge("ramet_room_bytes", "Memory that is free or evictable, and promised to no guest.")
      .Add({})
      .Set(static_cast<double>(usage.room_bytes));
  gauge("ramet_disk_room_bytes", "Disk that is free above its floor, and promised to no guest.")
      .Add({})
      .Set(static_cast<double>(usage.disk_room_bytes));
  gauge("ramet_stalled_sandboxes", "Sandboxes that wait for the node to have disk or memory.")
      .Add({})
      .Set(static_cast<double>(usage.stalled_sandboxes));
  gauge("ramet_node_usable", "1 if the node has passed its check, and takes sandboxes.")
      .Add({})
      .Set(usage.usable ? 1 : 0);
  AddProxy(usage.proxy, registry);
  return registry.Collect();
}

}  // namespace

struct Metrics::State {
  prometheus::Family<prometheus::Counter>& Counter(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  void Observe(const char* phase, uint64_t micros) {
    const Histogram::BucketBoundaries buckets = {.0003, .001, .003, .01, .03, .1, .3, 1, 3, 10, 30};
    phases.Add({{"phase", phase}}, buckets).Observe(static_cast<double>(micros) / 1e6);
  }

  const std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Counter& captures =
      Counter("ramet_captures_total", "Fork points taken from running sandboxes.").Add({});
  prometheus::Counter& extents =
      Counter("ramet_capture_extents_total", "Extents of memory in those fork points.").Add({});
  prometheus::Family<prometheus::Counter>& copied =
      Counter("ramet_copied_bytes_total", "Guest memory that forks copied, by when.");
  prometheus::Counter& copied_in_pause = copied.Add({{"when", "pause"}});
  prometheus::Counter& copied_later = copied.Add({{"when", "later"}});
  prometheus::Family<Histogram>& phases = prometheus::BuildHistogram()
                                              .Name("ramet_phase_seconds")
                                              .Help("The phases of captures and starts.")
                                              .Register(*registry);
};

Metrics::Metrics() : state_(std::make_unique<State>()) {}
Metrics::~Metrics() = default;

std::string Metrics::Render(const MemoryUsage& usage) const {
  const prometheus::TextSerializer text;
  return text.Serialize(state_->registry->Collect()) + text.Serialize(FamiliesOf(usage));
}

void Metrics::Record(const vmm::Captured& capture, const snapshot::Snapshot& snapshot) {
  state_->captures.Increment();
  state_->extents.Increment(snapshot.memory().starts_size());
  state_->copied_in_pause.Increment(static_cast<double>(capture.bytes_copied_in_pause()));
  state_->copied_later.Increment(static_cast<double>(capture.bytes_copied_later()));
  state_->Observe("pause", capture.pause_us());
  state_->Observe("freeze", capture.freeze_us());
  state_->Observe("save", capture.save_us());
  state_->Observe("memory", capture.memory_us());
}

void Metrics::Record(const Vm::Timings& start) {
  state_->Observe("template", start.template_us());
  state_->Observe("restore", start.restore_us());
  state_->Observe("identity", start.identity_us());
  state_->Observe("hooks", start.hooks_us());
  state_->Observe("readiness", start.readiness_us());
  state_->Observe("start", start.total_us());
}

}  // namespace ramet::husk
