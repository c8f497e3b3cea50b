// vfork, which copies no page tables, straight into a cgroup: moving a process there afterwards
// waits for an RCU grace period. Only clone3 does both, and the C library has no wrapper for it.
#pragma once

#include <linux/sched.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstdint>

namespace ramet {

// Calls `run` in a child that shares the caller's memory, and returns once that has called execve
// or _exit: with its PID, or else with -errno. `cgroup` is a directory, or -1 for the caller's.
// `flags` are more of clone3's. Only for x86-64.
template <typename Context>
long VforkInto(int cgroup, uint64_t flags, void (*run)(Context*), Context& context) {
  alignas(16) std::array<char, size_t{16} << 10> stack;
  clone_args args{.flags = CLONE_VM | CLONE_VFORK | flags,
                  .exit_signal = SIGCHLD,
                  .stack = reinterpret_cast<uintptr_t>(stack.data()),
                  .stack_size = stack.size()};
  if (cgroup >= 0) {
    args.flags |= CLONE_INTO_CGROUP;
    args.cgroup = cgroup;
  }
  long result = SYS_clone3;
  asm volatile(
      "syscall\n"
      "test %%rax, %%rax\n"
      "jnz 1f\n"
      "mov %%rdx, %%rdi\n"
      "call *%%rbx\n"
      "1:"
      : "+a"(result)
      : "D"(&args), "S"(sizeof args), "d"(&context), "b"(run)
      : "rcx", "r11", "cc", "memory");
  return result;
}

}  // namespace ramet
