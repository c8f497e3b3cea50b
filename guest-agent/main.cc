// ramet-agent: PID 1 in every guest.
#include <sys/socket.h>
#include <unistd.h>

// After sys/socket.h, whose types it needs.
#include <linux/vm_sockets.h>

#include "guest-agent/base/log.h"
#include "guest-agent/helpers/helper.h"
#include "guest-agent/server/server.h"
#include "guest-agent/system/linux_machine.h"
#include "guest-agent/system/modules.h"

namespace ramet::guest {
namespace {

Result<Fd> Listen() {
  Fd listener = TRY(
      Own(socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a vsock socket"));
  const sockaddr_vm address{
      .svm_family = AF_VSOCK, .svm_port = agent::PORT, .svm_cid = VMADDR_CID_ANY};
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 ||
      listen(listener.get(), SOMAXCONN) < 0) {
    return Errno("listen on vsock");
  }
  return listener;
}

Result<> Run() {
  if (getpid() != 1) return Fail("this program is the init of a Ramet guest, and must be PID 1");
  TRY(LoadDrivers());
  const Fd listener = TRY(Listen());

  const auto loop = TRY(EventLoop::Create());
  Environment environment("");
  const auto tasks = TRY(TaskTable::Create(*loop, environment));
  LinuxMachine machine(*loop, *tasks);
  Server server(*loop, environment, *tasks, machine);

  EventLoop::Watch incoming(*loop, listener.get(), [&] {
    Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) server.Serve(std::move(socket));
  });
  incoming.Want(EPOLLIN);
  for (;;) server.Step(kNoDeadline);
}

}  // namespace
}  // namespace ramet::guest

int main(int argc, char** argv) {
  if (getpid() != 1 && argc == 2 && std::string_view(argv[1]) == ramet::guest::kHelperArgument) {
    _exit(ramet::guest::RunHelper());
  }
  ramet::guest::LogFailure(ramet::guest::Run());
  return 1;
}
