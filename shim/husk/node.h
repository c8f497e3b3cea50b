// Everything that runs on one node. proto/husk.proto says what each operation promises.
#pragma once

#include "shim/husk/branches.h"
#include "shim/husk/fork_points.h"
#include "shim/husk/templates.h"

namespace ramet::husk {

// Never destroyed, since its VMs outlive the process. Takes only checked requests. Thread-safe.
class Node {
 public:
  // Adopts what an earlier husk left running.
  static Result<Node*> Create(const Options& options);

  Feed& feed() { return feed_; }
  Metrics& metrics() { return metrics_; }
  Branches& branches() { return branches_; }

  Vm Start(const StartRequest& request);
  // Null if there is none.
  std::shared_ptr<Guest> Find(const Ref& ref);
  void Delete(const Ref& ref);
  ForkPoint Capture(const CaptureRequest& request);
  void Release(const ReleaseRequest& request) { fork_points_.Release(request); }
  void DropTemplates(const std::string& ns);
  Bill Meter();

 private:
  Node(Options options, std::unique_ptr<Networks> networks);

  Commons commons() { return {options_, pool_, feed_, metrics_, shelf_}; }
  Result<> Recover();
  Result<std::map<std::string, VmRecord>> ReadRecords();
  Result<Origin> FromImage(const std::string& ns, const ImageSource& source);
  void PublishTemplates();

  const Options options_;
  const std::unique_ptr<Networks> networks_;
  const Journal journal_;
  Feed feed_;
  Metrics metrics_;
  DormantPool pool_;
  Shelf shelf_;
  Templates templates_;
  ForkPoints fork_points_;
  Branches branches_;
  std::mutex mutex_;  // Guards guests_, and orders PublishTemplates.
  std::map<std::string, std::shared_ptr<Guest>> guests_;
};

}  // namespace ramet::husk
