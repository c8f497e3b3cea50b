// ramet-proxy: answers guests' DNS queries and carries their connections by name, in a jail.
// proto/proxy.proto says how it is started.
#include <malloc.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/jail.h"
#include "lib/base/limits.h"
#include "lib/base/log.h"
#include "shim/husk/proxy/server.h"

namespace ramet::husk::proxy {
namespace {

// A connection with credentials has a thread.
constexpr size_t kStackBytes = 256 << 10;

// Any other call fails.
Result<> FilterSystemCalls() {
  const std::unique_ptr<void, void (*)(void*)> filter(seccomp_init(SCMP_ACT_ERRNO(ENOSYS)),
                                                      seccomp_release);
  bool done = true;
  const auto allow = [&](int call, std::initializer_list<scmp_arg_cmp> tests) {
    done &= seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call, tests.size(),
                                   tests.begin()) == 0;
  };
  // clang-format off
  for (const int call : {
      SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(close), SCMP_SYS(fcntl),
      SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(accept4),
      SCMP_SYS(connect), SCMP_SYS(shutdown), SCMP_SYS(recvfrom), SCMP_SYS(recvmsg), SCMP_SYS(sendto),
      SCMP_SYS(sendmsg), SCMP_SYS(getsockopt), SCMP_SYS(setsockopt), SCMP_SYS(getsockname),
      SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
      SCMP_SYS(rseq), SCMP_SYS(set_robust_list), SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask),
      SCMP_SYS(restart_syscall), SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(time),
      SCMP_SYS(getrandom), SCMP_SYS(getpid), SCMP_SYS(exit), SCMP_SYS(exit_group)}) {
    allow(call, {});
  }
  // clang-format on
  for (const scmp_datum_t family : {AF_INET, AF_INET6})
    allow(SCMP_SYS(socket), {{0, SCMP_CMP_EQ, family}});
  for (const int call : {SCMP_SYS(mmap), SCMP_SYS(mprotect)})
    allow(call, {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
  allow(SCMP_SYS(clone), {{0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD}});
  return done && seccomp_load(filter.get()) == 0 ? Result<>() : Fail("can't filter its calls");
}

Result<> Run(uid_t uid, ServerOptions options) {
  prctl(PR_SET_NAME, "ramet-proxy");
  mallopt(M_ARENA_MAX, 4);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  pthread_attr_t threads;
  pthread_attr_init(&threads);
  pthread_attr_setstacksize(&threads, kStackBytes);
  pthread_setattr_default_np(&threads);
  TRY(AllowAllDescriptors());
  options.confine = [uid]() -> Result<> {
    // It keeps the node's network, in which it reaches servers.
    TRY(EnterJail(uid, CLONE_NEWIPC, [] { return Result<>(); }));
    return FilterSystemCalls();
  };
  return Serve({Fd(CONTROL), Fd(DNS), Fd(LISTENER), Fd(PACKET_LOG)}, options);
}

}  // namespace
}  // namespace ramet::husk::proxy

int main(int argc, char** argv) {
  using namespace ramet;
  log_sink = [](LogLevel level, std::string_view line) {
    (void)WriteAll(level == LogLevel::kAudit ? STDOUT_FILENO : STDERR_FILENO, Cat(line, '\n'));
  };
  const Result<> result =
      argc == 4 ? husk::proxy::Run(std::strtoul(argv[1], nullptr, 10), {argv[2], argv[3]})
                : Fail("only ramet-husk starts this program");
  if (!result) LogWarning("ramet-proxy: ", result.error().message);
  _exit(result ? EXIT_SUCCESS : EXIT_FAILURE);
}
