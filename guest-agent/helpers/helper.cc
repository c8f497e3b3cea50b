#include "guest-agent/helpers/helper.h"

#include <unistd.h>

#include <csignal>

#include "guest-agent/base/responses.h"
#include "lib/base/frame.h"

namespace ramet::guest {
namespace {

Result<> Resolve(std::string& path) {
  if (path.find('\0') != std::string::npos) return Fail("the path has a NUL character");
  const char* home = getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) path.replace(0, 1, home);
  return {};
}

Result<agent::Response> Run() {
  agent::Errand request;
  std::string bytes(lseek(STDIN_FILENO, 0, SEEK_END), '\0');
  if (pread(STDIN_FILENO, bytes.data(), bytes.size(), 0) < 0 || !request.ParseFromString(bytes)) {
    return Errno("read the errand");
  }
  TRY(Resolve(*request.mutable_path()));
  TRY(Resolve(*request.mutable_other()));
  switch (request.kind()) {
    case agent::Errand::DIAL:
      return Dial(request.number());
    case agent::Errand::STAGE:
      return StageMerge(request.other());
    case agent::Errand::WATCH:
    case agent::Errand::START_WATCHER:
    case agent::Errand::POLL_WATCHER:
    case agent::Errand::STOP_WATCHER:
      return RunWatchHelper(request);
    default:
      return RunFileHelper(request);
  }
}

}  // namespace

int RunHelper() {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  const Result<agent::Response> last = Run();
  return Send(last ? *last : ErrorResponse(last.error())) ? EXIT_SUCCESS : EXIT_FAILURE;
}

Result<> Send(const agent::Response& response, int socket) {
  return SendFrame(socket, response.SerializeAsString(), kNoDeadline);
}

Result<> SendStarted() {
  agent::Response response;
  response.mutable_started()->set_pid(getpid());
  return Send(response);
}

Result<> SendPiece(agent::Piece piece) {
  agent::Response response;
  *response.mutable_piece() = std::move(piece);
  return Send(response);
}

Result<agent::Piece> ReceivePiece() {
  auto request = TRY(ReceiveMessage<agent::Request>(kHost, kMaxAgentFrameBytes, kNoDeadline));
  if (!request.has_piece()) return Fail("an errand takes only pieces");
  return std::move(*request.mutable_piece());
}

}  // namespace ramet::guest
