// The agents and the uploads of a FakeHusk's node, as far as builds use them.
#pragma once

#include <map>

#include "operator/nodes/dialer.h"

namespace ramet::op {

// A step that runs "fail" fails, one that runs "hang" never ends, and any other prints its program.
class FakeGuests final : public HuskData {
 public:
  explicit FakeGuests(const std::function<void()>& on_call) : on_call_(on_call) {}

  // For a capture, or a start from one.
  void Copy(const std::string& from, const std::string& to) { guests_[to] = guests_[from]; }
  // The programs that a VM has run, or the one that a Branch was made of, with its ancestors'.
  std::string HistoryOf(const std::string& id) { return guests_[id].history; }

  // The programs that any guest has run.
  std::vector<std::string> ran;
  // What every upload has.
  std::optional<std::string> upload;

  std::unique_ptr<AgentCall> Call(const husk::CallRequest& request) override {
    on_call_();
    auto call = std::make_unique<Answer>();
    Guest& guest = guests_[request.ref().id()];
    Advance(guest, request.request().build_step());
    *call->response.mutable_build_progress() = guest.progress;
    return call;
  }

  Result<husk::Chunk> ReadUpload(const husk::ReadUploadRequest& request) override {
    if (!upload) return Error{"there is none", ENOENT};
    husk::Chunk chunk;
    chunk.set_data(upload->substr(request.offset(), 2));
    return chunk;
  }

  std::unique_ptr<AgentStream> Converse(const husk::CallRequest&, Deadline) override { return {}; }
  Result<husk::Footprint> Measure(const husk::Ref&) override { return Unused(); }
  Result<husk::Decisions> ListDecisions(const husk::Ref&) override { return Unused(); }
  Result<husk::Difference> Diff(const husk::DiffRequest&) override { return Unused(); }
  Result<husk::Chunk> ReadBlob(const husk::ReadBlobRequest&) override { return Unused(); }
  Result<husk::Wanted> WriteBlob(const husk::WriteBlobRequest&) override { return Unused(); }
  Result<husk::Empty> WriteUpload(const husk::WriteUploadRequest&) override { return Unused(); }
  Result<> Compare(const husk::CompareRequest&,
                   const std::function<bool(const changes::Event&)>&) override {
    return Unused();
  }
  Result<std::shared_ptr<const husk::Loan>> Lend(const husk::LendRequest&) override {
    return Unused();
  }

 private:
  struct Guest {
    agent::BuildProgress progress;
    std::string program;
    std::string history;
  };
  struct Answer : AgentCall {
    Result<std::optional<agent::Response>> Next(Deadline) override {
      return std::optional(response);
    }
    agent::Response response;
  };

  static Error Unused() { return Fail("only the gateway calls this"); }

  void Advance(Guest& guest, const agent::BuildStep& step) {
    using agent::BuildProgress;
    BuildProgress& progress = guest.progress;
    if (progress.state() == BuildProgress::RUNNING) {
      progress.set_output(guest.program + "\x1b\n");
      progress.set_output_bytes(progress.output().size());
      if (guest.program == "fail") progress.set_failure("it exited with code 1");
      if (guest.program != "hang")
        progress.set_state(guest.program == "fail" ? BuildProgress::FAILED : BuildProgress::DONE);
    } else if (step.has_archive()) {
      guest.history += step.archive().data();
      progress.set_archive_bytes(step.archive().offset() + step.archive().data().size());
      if (step.archive().data().empty()) progress.set_state(BuildProgress::DONE);
    } else if (!step.id().empty() && step.after() == progress.id()) {
      progress.Clear();
      progress.set_id(step.id());
      if (step.has_copy()) progress.set_state(BuildProgress::WANTS_ARCHIVE);
      if (!step.has_run()) return;
      guest.history += guest.program = ran.emplace_back(step.run().argv().args(0));
      progress.set_state(BuildProgress::RUNNING);
    }
  }

  const std::function<void()>& on_call_;
  std::map<std::string, Guest> guests_;
};

}  // namespace ramet::op
