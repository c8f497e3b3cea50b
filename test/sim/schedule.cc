#include "test/sim/schedule.h"

#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "test/sim/faults.h"
#include "test/sim/outages.h"
#include "test/sim/settling.h"
#include "test/sim/user.h"

namespace ramet::sim {
namespace {

using namespace std::chrono_literals;

// Longer than any back-off, and shorter than any wait for something that is missing.
constexpr auto kTimeToSettle = 5min;
// A cluster that has settled writes nothing for this long.
constexpr auto kQuietTime = 1500ms;
// Far more than any schedule needs. Past it, something is spinning.
constexpr uint64_t kMaxSteps = 2'000'000;

Simulation* traced = nullptr;

class Schedule {
 public:
  explicit Schedule(Simulation& sim) : sim_(sim) {
    promises_.Watch(cluster_);
    cluster_.data_center().guests_write = sim_.OneIn(2);
    for (size_t count = sim_.OneIn(4) ? 1 + 2 * sim_.Below(2) : 2; count > 0; --count) {
      cluster_.AddMachine();
    }
  }

  void Run() {
    for (size_t count = 3 + sim_.Below(6), i = 0; i < count && !Stopped(); ++i) {
      for (int armed = 0; armed < 3 && sim_.OneIn(i == 0 ? 8 : 2); ++armed) faults_.ArmOne();
      const std::string name = user_.Act();
      // Users mostly wait for what they have asked for, but not always, and not for ever.
      if (i > 0 && sim_.OneIn(3)) {
        Sleep(sim_.Latency(20ms));
      } else if (name.empty()) {
        Sleep(sim_.Between(0s, 1s));
      } else {
        RetryUntil(After(sim_.OneIn(2) ? 2s : 25s), {10ms, 500ms},
                   [&] { return HasSettled(cluster_, name); });
      }
    }
    Settle();
    if (sim_.OneIn(16) && !Stopped()) {
      sim_.OneIn(2) ? RunShortOfRoom(sim_, cluster_) : RunWithoutRegistry(sim_, cluster_, user_);
      Settle();
    }
    if (sim_.OneIn(3)) faults_.ArmOne();
    user_.DeleteEverything();
    Settle();
  }

 private:
  bool Stopped() {
    if (sim_.scheduler().steps() > kMaxSteps) sim_.Violate("settles", "it takes too many steps");
    return sim_.violation().has_value();
  }

  void Settle() {
    if (Stopped()) return;
    Sleep(200ms);
    sim_.Disarm();
    Sleep(sim_.calm_at() - Clock::now());
    sim_.Trace("faults have stopped");
    std::string unsettled, leftover;
    RetryUntil(After(kTimeToSettle), {500ms, 4s}, [&] {
      unsettled = Clock::now() < cluster_.last_change() + kQuietTime
                      ? "objects keep changing"
                      : FindUnsettled(cluster_, promises_);
      leftover = unsettled.empty() ? FindLeftover(cluster_) : "";
      return Stopped() || (unsettled.empty() && leftover.empty());
    });
    if (!unsettled.empty()) sim_.Violate("settles", unsettled);
    if (!leftover.empty()) sim_.Violate("nothing-left", leftover);
  }

  Simulation& sim_;
  Promises promises_{sim_};
  Cluster cluster_{sim_, promises_, promises_};
  // A failover needs both a policy and a lost node, which would seldom meet by chance.
  const bool has_failovers_ = sim_.OneIn(8);
  User user_{sim_, cluster_, /*wants_checkpoints=*/has_failovers_};
  Faults faults_{sim_, cluster_, /*loses_nodes=*/has_failovers_};
};

}  // namespace

Verdict RunSchedule(uint64_t seed, bool tracing) {
  Simulation sim(seed, tracing);
  traced = &sim;
  const LogSink to_trace = [](LogLevel level, std::string_view line) {
    if (level == LogLevel::kWarning) traced->Trace("warning: ", line);
  };
  log_sink = tracing ? to_trace : nullptr;
  const Clock::time_point start = Clock::now();
  (new Schedule(sim))->Run();
  log_sink = nullptr;
  return {sim.violation(), sim.scheduler().steps(), Clock::now() - start, sim.trace()};
}

}  // namespace ramet::sim
