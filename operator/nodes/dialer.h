// How the operator reaches a husk. operator/grpc implements this, and so does the simulation.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "lib/control/husk_control.h"
#include "operator/nodes/agent_call.h"

namespace ramet::changes {
class Event;
}
namespace ramet::husk {
class CompareRequest;
class LendRequest;
class Loan;
}  // namespace ramet::husk

namespace ramet::op {

inline constexpr std::chrono::seconds kShortCallTimeout{30};
// Long enough to write the largest guest to a slow disk.
inline constexpr std::chrono::hours kLongCallTimeout{2};

// The calls by which the gateway carries users' data to and from a node. Errors are as
// HuskControl's, and proto/husk.proto says what each call promises. Thread-safe.
class HuskData {
 public:
  virtual ~HuskData() = default;

  virtual std::unique_ptr<AgentCall> Call(const husk::CallRequest& request) = 0;
  virtual std::unique_ptr<AgentStream> Converse(const husk::CallRequest& request,
                                                Deadline deadline) = 0;
  virtual Result<husk::Footprint> Measure(const husk::Ref& ref) = 0;
  virtual Result<husk::Decisions> ListDecisions(const husk::Ref& ref) = 0;
  virtual Result<husk::Difference> Diff(const husk::DiffRequest& request) = 0;
  virtual Result<husk::Chunk> ReadBlob(const husk::ReadBlobRequest& request) = 0;
  virtual Result<husk::Wanted> WriteBlob(const husk::WriteBlobRequest& request) = 0;
  virtual Result<husk::Empty> WriteUpload(const husk::WriteUploadRequest& request) = 0;
  virtual Result<husk::Chunk> ReadUpload(const husk::ReadUploadRequest& request) = 0;

  // These two are of proto/comparer.proto, and fail with ENOSYS if the husk is too old for that.
  // `take` returns whether to go on. A loan lasts as long as the result does.
  virtual Result<> Compare(const husk::CompareRequest& request,
                           const std::function<bool(const changes::Event&)>& take) = 0;
  virtual Result<std::shared_ptr<const husk::Loan>> Lend(const husk::LendRequest& request) = 0;
};

struct HuskConnection {
  std::shared_ptr<husk::HuskControl> control;
  // May be null in a process that serves no gateway.
  std::shared_ptr<HuskData> data;
};

// Gives the connection to the husk of that node, at that HOST:PORT. It must not wait: the
// connection is made, and made again, by the calls that use it.
using Dialer = std::function<HuskConnection(const std::string& node, const std::string& address)>;

}  // namespace ramet::op
