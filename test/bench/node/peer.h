// Other VMMs, running the same kernel, agent and image.
#pragma once

#include <memory>
#include <optional>

#include "lib/base/process.h"
#include "shim/husk/base/options.h"

namespace ramet::bench {

struct PeerSetup {
  std::string program;
  const husk::Options& options;
  // On a tmpfs: for sockets and the snapshot.
  std::string directory;
  // All of a peer's VMs share it, so none pays for a copy.
  std::string disk;
  // Whether children map the snapshot's RAM and the source is never resumed.
  bool frozen = false;
};

// One process, which is ready for either Boot or Restore. Destruction kills it.
class Peer {
 public:
  virtual ~Peer();

  virtual Result<> Boot() = 0;
  // Pauses the guest, writes the snapshot, and resumes unless the setup says `frozen`.
  virtual Result<> Save() = 0;
  virtual Result<> Restore() = 0;
  virtual Result<Fd> Dial() const = 0;

 protected:
  // Starts the process, and connects to the socket that it makes.
  Result<> Launch(const std::vector<std::string>& argv, const std::string& socket);
  // Reads from that socket up to and including `end`.
  Result<std::string> ReadUntil(std::string_view end) const { return ReadUntil(control_, end); }

  static Result<Fd> Connect(const std::string& socket);
  static Result<std::string> ReadUntil(const Fd& socket, std::string_view end);

  Fd control_;

 private:
  std::optional<Process> process_;
};

// `number` tells a setup's processes apart, and is 0 for the one that boots.
using StartPeer = Result<std::unique_ptr<Peer>> (*)(const PeerSetup& setup, int number);
Result<std::unique_ptr<Peer>> StartQemu(const PeerSetup& setup, int number);
Result<std::unique_ptr<Peer>> StartFirecracker(const PeerSetup& setup, int number);

// The tap that a peer's process makes, if its guest has a network.
inline std::string PeerTap(int number) { return Cat("peer", number); }

Result<> MeasurePeer(const std::string& name, StartPeer start, PeerSetup setup,
                     const store::Image& image, int rounds);
// For a peer that makes a tap.
Result<> MeasurePeerIo(const std::string& name, StartPeer start, PeerSetup setup,
                       const store::Image& image, int rounds);

}  // namespace ramet::bench
