#include "shim/vmm/kvm/processors.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <ctime>

#include "shim/vmm/kvm/ioctl.h"

namespace ramet::vmm {
namespace {

// The kernel rounds it up to its own tick.
constexpr long kTickNanos = 4'000'000;
constexpr long kEarlyTickNanos = 400'000;
constexpr auto kWaitingInterval = std::chrono::milliseconds(250);
constexpr auto kAloneTimeout = std::chrono::milliseconds(100);

thread_local kvm_run* own_run = nullptr;

// The signal only ends KVM_RUN; immediate_exit covers one that comes outside it.
void OnKick(int /*signal*/) {
  if (own_run != nullptr) std::atomic_ref(own_run->immediate_exit).store(1);
}

// One that kicks the calling thread, and lasts as long as the process.
Result<timer_t> MakeTimer(clockid_t clock) {
  sigevent event{.sigev_signo = SIGUSR1, .sigev_notify = SIGEV_THREAD_ID};
  event._sigev_un._tid = gettid();
  timer_t timer = nullptr;
  if (timer_create(clock, &event, &timer) < 0) return Errno("time a vCPU");
  return timer;
}

Result<> Arm(timer_t timer, long first_nanos, long period_nanos) {
  const itimerspec times{.it_interval = {0, period_nanos}, .it_value = {0, first_nanos}};
  if (timer_settime(timer, 0, &times, nullptr) < 0) return Errno("time a vCPU");
  return {};
}

}  // namespace

Result<> Processors::Grow(uint32_t count) {
  if (count < 1 || count > kMaxCpus) return Fail("a VM has 1 to ", kMaxCpus, " vCPUs, not ", count);
  struct sigaction kick {};
  kick.sa_handler = OnKick;
  kick.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &kick, nullptr);

  while (processors_.size() < count) {
    Vcpu vcpu = TRY(Vcpu::Create(vm_, processors_.size()));
    const int size = TRY(Ioctl(vm_.system(), KVM(GET_VCPU_MMAP_SIZE)));
    Mapping shared =
        TRY(Mapping::OfFile(vcpu.fd().get(), size, PROT_READ | PROT_WRITE, MAP_SHARED));
    Processor& processor = processors_.emplace_back(Processor{std::move(vcpu), std::move(shared)});
    processor.run().immediate_exit = 1;
    std::thread thread([this, &processor] { Loop(processor); });
    processor.thread = thread.native_handle();
    thread.detach();
  }
  // Each thread enters KVM_RUN once, which leaves KVM nothing to set up later.
  return Pause(After(std::chrono::seconds(30)));
}

Result<> Processors::Boot(uint32_t count, uint32_t baseline, uint64_t entry) {
  TRY(Grow(count));
  for (Processor& processor : processors_) {
    TRY(processor.vcpu.Configure(vm_, count, baseline));
    TRY(processor.vcpu.SetTscOffset(TRY(processors_.front().vcpu.TscOffset())));
  }
  return processors_.front().vcpu.EnterAt(entry);
}

Result<> Processors::Save(snapshot::Machine& state) const {
  const Vcpu& first = processors_.front().vcpu;
  for (const Processor& processor : processors_) {
    snapshot::Vcpu& saved = *state.add_vcpus() = TRY(processor.vcpu.Save());
    saved.set_tsc_skew(TRY(processor.vcpu.TscOffset()) - TRY(first.TscOffset()));
  }
  state.set_tsc_khz(TRY(Ioctl(first.fd(), KVM(GET_TSC_KHZ))));
  state.set_tsc(TRY(first.Tsc()));
  return {};
}

Result<> Processors::Restore(const snapshot::Machine& state) {
  TRY(Grow(state.vcpus_size()));
  for (int i = 0; Processor & processor : processors_) {
    TRY(processor.vcpu.RestoreCpuid(state.vcpus(i++)));
    TRY(Ioctl(processor.vcpu.fd(), KVM(SET_TSC_KHZ), uint64_t{state.tsc_khz()}));
  }
  TRY(RestoreTsc(state));
  for (int i = 0; Processor & processor : processors_)
    TRY(processor.vcpu.Restore(state.vcpus(i++)));
  return {};
}

void Processors::Prefault(const GuestView& memory, const std::vector<Range>& ranges) const {
  for (const Range& range : ranges) {
    kvm_pre_fault_memory request{.gpa = memory.AddressOf(range.start), .size = range.size()};
    if (!Ioctl(processors_.front().vcpu.fd(), KVM(PRE_FAULT_MEMORY), &request)) return;
  }
}

Result<> Processors::RestoreTsc(const snapshot::Machine& state) {
  const Vcpu& first = processors_.front().vcpu;
  const uint64_t offset = TRY(first.TscOffset()) + state.tsc() - TRY(first.Tsc());
  for (int i = 0; const Processor& processor : processors_) {
    TRY(processor.vcpu.SetTscOffset(offset + state.vcpus(i++).tsc_skew()));
  }
  return {};
}

Result<> Processors::Pause(Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(paused_, true)) {
    for (const Processor& processor : processors_) {
      std::atomic_ref(processor.run().immediate_exit).store(1);
      pthread_kill(processor.thread, SIGUSR1);
    }
    changed_.notify_all();
  }
  if (!changed_.wait_until(lock, deadline, [&] { return parked_ == processors_.size(); })) {
    return Fail("the vCPUs did not stop in time");
  }
  return {};
}

void Processors::Resume() {
  {
    const std::scoped_lock lock(mutex_);
    for (const Processor& processor : processors_) {
      std::atomic_ref(processor.run().immediate_exit).store(0);
    }
    paused_ = false;
  }
  changed_.notify_all();
}

void Processors::RunAlone(const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  if (paused_) return;
  ++parked_;
  lock.unlock();
  if (Pause(After(kAloneTimeout))) work();
  lock.lock();
  --parked_;
  lock.unlock();
  Resume();
}

void Processors::Loop(const Processor& processor) {
  own_run = &processor.run();
  bus_.Halt(Run(processor).error().message);
  // It never counts as parked, so a broken machine can't be captured.
  while (true) pause();
}

Result<> Processors::Run(const Processor& processor) {
  TRY(Arm(TRY(MakeTimer(CLOCK_THREAD_CPUTIME_ID)), kTickNanos, kTickNanos));
  const timer_t early = TRY(MakeTimer(CLOCK_MONOTONIC));
  for (;;) {
    // KVM completes a device access before it looks at immediate_exit, so EINTR is a clean stop.
    if (ioctl(processor.vcpu.fd().get(), KVM_RUN, 0) == 0) {
      TRY(Dispatch(processor.run()));
      continue;
    }
    if (errno != EINTR && errno != EAGAIN) return Errno("run a vCPU");
    const bool sooner = bus_.Tick();
    AwaitTurn(processor);
    if (sooner) TRY(Arm(early, kEarlyTickNanos, 0));
  }
}

void Processors::AwaitTurn(const Processor& processor) {
  std::unique_lock lock(mutex_);
  for (bool waiting = false;; waiting = true) {
    if (paused_) {
      ++parked_;
      changed_.notify_all();
      changed_.wait(lock, [&] { return !paused_; });
      --parked_;
      if (!waiting) return;
    }
    std::atomic_ref(processor.run().immediate_exit).store(0);
    lock.unlock();
    if (!bus_.MustWait()) return;
    lock.lock();
    changed_.wait_for(lock, kWaitingInterval, [&] { return paused_; });
  }
}

Result<> Processors::Dispatch(kvm_run& run) {
  switch (run.exit_reason) {
    case KVM_EXIT_MMIO:
      bus_.Mmio(run.mmio.phys_addr, {run.mmio.data, run.mmio.len}, run.mmio.is_write != 0);
      return {};
    case KVM_EXIT_IO:
      for (size_t i = 0; i < run.io.count; ++i) {
        uint8_t* data = reinterpret_cast<uint8_t*>(&run) + run.io.data_offset + i * run.io.size;
        bus_.Port(run.io.port, {data, run.io.size}, run.io.direction == KVM_EXIT_IO_OUT);
      }
      return {};
    case KVM_EXIT_SHUTDOWN:
      return Fail("the guest rebooted or panicked");
    default:
      return Fail("KVM stopped a vCPU with exit reason ", run.exit_reason);
  }
}

}  // namespace ramet::vmm
