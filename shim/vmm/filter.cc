// The system calls that a VMM makes once it has opened all that it needs.

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <memory>
#include <vector>

#include "shim/vmm/filter.h"
#include "shim/vmm/kvm/abi.h"
#include "shim/vmm/memory/scan.h"

namespace ramet::vmm {
namespace {

struct Rule {
  int call;
  // If there are any: the argument, under the mask, must have one of the values.
  unsigned argument = 0;
  std::vector<uint32_t> values;
  uint32_t mask = UINT32_MAX;
};

// Not KVM_CREATE_VM, and of the tap's only the one that says what the VMM can read from it.
std::vector<uint32_t> Ioctls() {
  // clang-format off
  return {
      KVM_RUN, KVM_IRQ_LINE, KVM_CHECK_EXTENSION, KVM_CREATE_VCPU, KVM_GET_VCPU_MMAP_SIZE,
      KVM_GET_MSR_INDEX_LIST, KVM_GET_SUPPORTED_CPUID, KVM_SET_CPUID2, KVM_PRE_FAULT_MEMORY,
      KVM_SET_USER_MEMORY_REGION, KVM_IOEVENTFD,
      KVM_GET_CLOCK,       KVM_SET_CLOCK,
      KVM_GET_DEBUGREGS,   KVM_SET_DEBUGREGS,
      KVM_GET_DEVICE_ATTR, KVM_SET_DEVICE_ATTR,
      KVM_GET_IRQCHIP,     KVM_SET_IRQCHIP,
      KVM_GET_LAPIC,       KVM_SET_LAPIC,
      KVM_GET_MP_STATE,    KVM_SET_MP_STATE,
      KVM_GET_MSRS,        KVM_SET_MSRS,
      KVM_GET_REGS,        KVM_SET_REGS,
      KVM_GET_SREGS,       KVM_SET_SREGS,
      KVM_GET_TSC_KHZ,     KVM_SET_TSC_KHZ,
      KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS,
      KVM_GET_XCRS,        KVM_SET_XCRS,
      KVM_GET_XSAVE2,      KVM_SET_XSAVE,
      UFFDIO_COPY, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_WAKE, TUNSETOFFLOAD, FIONREAD,
      kPagemapScan};
  // clang-format on
}

std::vector<Rule> Rules() {
  // What pthread_create passes.
  constexpr uint32_t kThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                               CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID |
                               CLONE_CHILD_CLEARTID;
  std::vector<Rule> rules = {
      {SCMP_SYS(ioctl), 1, Ioctls()},
      {SCMP_SYS(clone), 0, {kThread}},
      {SCMP_SYS(fcntl), 1, {F_ADD_SEALS, F_GET_SEALS, F_DUPFD_CLOEXEC}},
      {SCMP_SYS(madvise),
       2,
       {MADV_DONTNEED, MADV_FREE, MADV_HUGEPAGE, MADV_POPULATE_READ, MADV_POPULATE_WRITE,
        MADV_REMOVE}},
      {SCMP_SYS(mmap), 2, {0}, PROT_EXEC},
      {SCMP_SYS(mprotect), 2, {0}, PROT_EXEC},
      {SCMP_SYS(prctl), 0, {PR_SET_NAME}},
      {SCMP_SYS(socketpair), 0, {AF_UNIX}},
  };
  // clang-format off
  for (const int call : {
      // Descriptors that it has.
      SCMP_SYS(read), SCMP_SYS(readv), SCMP_SYS(pread64), SCMP_SYS(preadv), SCMP_SYS(write),
      SCMP_SYS(writev), SCMP_SYS(pwrite64), SCMP_SYS(pwritev), SCMP_SYS(lseek), SCMP_SYS(fstat),
      SCMP_SYS(newfstatat), SCMP_SYS(ftruncate), SCMP_SYS(fallocate), SCMP_SYS(close),
      SCMP_SYS(accept4), SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(sendto), SCMP_SYS(sendmsg),
      SCMP_SYS(poll), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(fstatfs),
      SCMP_SYS(timerfd_settime),
      // New ones, which lead nowhere.
      SCMP_SYS(epoll_create1), SCMP_SYS(eventfd2), SCMP_SYS(memfd_create), SCMP_SYS(timerfd_create),
      // Memory, threads, signals and time.
      SCMP_SYS(brk), SCMP_SYS(mremap), SCMP_SYS(munmap), SCMP_SYS(futex), SCMP_SYS(rseq),
      SCMP_SYS(set_robust_list), SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(tgkill),
      SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn), SCMP_SYS(pause),
      SCMP_SYS(restart_syscall), SCMP_SYS(clock_gettime), SCMP_SYS(getrandom), SCMP_SYS(exit),
      SCMP_SYS(exit_group), SCMP_SYS(timer_create), SCMP_SYS(timer_settime), SCMP_SYS(getrusage),
      SCMP_SYS(clock_nanosleep)}) {
    rules.push_back({call});
  }
  // clang-format on
  return rules;
}

Result<> Checked(int result) {
  errno = -result;
  return result < 0 ? Errno("filter its system calls") : Result<>();
}

}  // namespace

Result<> FilterSystemCalls() {
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(SCMP_ACT_KILL_PROCESS),
                                                      seccomp_release);
  TRY(Checked(seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS)));
  TRY(Checked(seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_TSYNC, 1)));
  // A filter can't see clone3's flags. The C library then uses clone.
  TRY(Checked(seccomp_rule_add(filter.get(), SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0)));
  for (const Rule& rule : Rules()) {
    if (rule.values.empty()) {
      TRY(Checked(seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW, rule.call, 0)));
    }
    for (const uint32_t value : rule.values) {
      const scmp_arg_cmp test{rule.argument, SCMP_CMP_MASKED_EQ, rule.mask, value};
      TRY(Checked(seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, rule.call, 1, &test)));
    }
  }
  return Checked(seccomp_load(filter.get()));
}

}  // namespace ramet::vmm
