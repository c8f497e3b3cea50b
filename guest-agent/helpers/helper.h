// A helper is the agent's program, started again as a process of the workload to serve one request
// about files or a port. Unlike the agent, it may block.
#pragma once

#include "lib/base/fd.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

// The argument that makes the program a helper. Its standard input is then the serialized request,
// and its standard output the connection to the host.
inline constexpr const char* kHelperArgument = "errand";

int RunHelper();

// The helper's connection to the host. These calls have no deadline: the host may be slow, and in a
// forked child the connection is reset.
inline constexpr int kHost = 1;
Result<> Send(const agent::Response& response, int socket = kHost);
Result<> SendStarted();
Result<> SendPiece(agent::Piece piece);
Result<agent::Piece> ReceivePiece();

// Each serves one family of requests, and returns the final response for the caller to send.
Result<agent::Response> RunFileHelper(const agent::Errand& request);
Result<agent::Response> RunWatchHelper(const agent::Errand& request);
Result<agent::Response> Dial(uint32_t port);
Result<agent::Response> StageMerge(const std::string& id);

}  // namespace ramet::guest
