#include "shim/husk/sandbox/dormant_pool.h"

#include "lib/base/log.h"

namespace ramet::husk {
namespace {

using namespace std::chrono_literals;

// A start is followed at once by a first command, which a small node shouldn't have to share with
// a refill.
constexpr auto kSettleTime = 1s;
constexpr size_t kSmallNodeProcessors = 4;
constexpr auto kRetryTime = 10s;

}  // namespace

DormantPool::DormantPool(Hypervisor& hypervisor)
    : hypervisor_(hypervisor), refiller_([this](const std::stop_token& stop) { Refill(stop); }) {}

void DormantPool::Keep(size_t count) {
  const std::scoped_lock lock(mutex_);
  wanted_ = count;
  changed_.NotifyAll();
}

void DormantPool::Close() {
  refiller_ = {};
  std::unique_lock lock(mutex_);
  const auto ending = std::exchange(dormant_, {});
  lock.unlock();
}

Result<std::unique_ptr<MicroVm>> DormantPool::Take() {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (dormant_.empty()) break;
    std::unique_ptr<MicroVm> vm = std::move(dormant_.front());
    dormant_.pop_front();
    lock.unlock();
    changed_.NotifyAll();
    if (!vm->Exited()) return vm;
  }
  return hypervisor_.Spawn();
}

DormantPool::Turn DormantPool::AwaitTurn(const std::string& ns) {
  std::unique_lock lock(mutex_);
  ++turns_asked_;
  lock.unlock();
  return {this, [this, share = turns_.Await(ns, kNoDeadline, "starts")](void*) {
            const std::scoped_lock ending(mutex_);
            ++turns_ended_;
            last_turn_ = Clock::now();
            changed_.NotifyAll();
          }};
}

size_t DormantPool::size() const {
  const std::scoped_lock lock(mutex_);
  return dormant_.size();
}

void DormantPool::Refill(const std::stop_token& stop) {
  const auto never = [] { return false; };
  const auto wanted = [&] {
    return dormant_.size() < wanted_ && 2 * (turns_asked_ - turns_ended_) < processors_;
  };
  std::unique_lock lock(mutex_);
  while (changed_.Wait(lock, wanted, stop) && !stop.stop_requested()) {
    if (processors_ <= kSmallNodeProcessors && Clock::now() < last_turn_ + kSettleTime) {
      changed_.WaitUntil(lock, last_turn_ + kSettleTime, never, stop);
      continue;
    }
    lock.unlock();
    Result<std::unique_ptr<MicroVm>> vm = hypervisor_.Spawn();
    lock.lock();
    if (vm) {
      dormant_.push_back(*std::move(vm));
    } else {
      LogWarning("can't make a dormant VMM: ", vm.error().message);
      changed_.WaitUntil(lock, After(kRetryTime), never, stop);
    }
  }
}

}  // namespace ramet::husk
