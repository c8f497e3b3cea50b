#include "operator/build/steps.h"

#include <nlohmann/json.hpp>

#include "operator/build/cache.h"
#include "operator/nodes/uploads.h"

namespace ramet::op {
namespace {

using agent::BuildProgress;

// For how long one reconcile keeps its worker, if the guest answers quickly.
constexpr std::chrono::seconds kTurn{2};
// Between questions to a step that has just begun, and to one that has run for a while.
constexpr std::chrono::milliseconds kFirstCheck{100};
constexpr std::chrono::milliseconds kLaterChecks{500};
constexpr size_t kMaxOutputBytes = size_t{8} << 10;
constexpr size_t kQuotedOutputBytes = size_t{2} << 10;

// A guest's bytes as lines that are safe on a terminal: UTF-8, with no other control characters.
std::string AsText(std::string_view bytes, size_t most) {
  std::string text;
  for (const char c : bytes.substr(bytes.size() - std::min(bytes.size(), most))) {
    const auto byte = static_cast<unsigned char>(c);
    // U+0080 to U+009F are control characters too.
    if (text.ends_with('\xc2') && byte < 0xa0) {
      text.pop_back();
    } else if (c == '\n' || c == '\t' || (byte >= ' ' && byte != 0x7f)) {
      text += c;
    }
  }
  while (text.ends_with('\n')) text.pop_back();
  const Result<kube::Json> valid = kube::ParseJson(kube::Serialize(text));
  return valid ? kube::StringAt(*valid, {}) : "";
}

std::string Heading(const BuildContext& ctx, const Action& action) {
  const auto steps = std::ssize(ctx.build.recipe.steps);
  if (action.number > steps) return action.title;
  if (action.number == 0) return action.title.empty() ? "Setting up" : action.title;
  return Cat("Step ", action.number, " of ", steps, ", ", action.title);
}

class Driver {
 public:
  Driver(BuildContext& ctx, const Sandbox& builder, const Plan& plan)
      : ctx_(ctx), builder_(builder), plan_(plan) {}

  Outcome Run() {
    if (!node_->connected()) return {Reason::kUnchanged};
    TRY(Ask({}));
    for (const Deadline end = After(kTurn); Clock::now() < end;) TRY(TakeStep());
    ctx_.RequeueAfter(Clock::duration::zero());
    return Working();
  }

 private:
  Step<> TakeStep() {
    if (current_ == nullptr && progress_.state() != BuildProgress::DONE)
      return ctx_.Fail("Its source was saved in the middle of another build's step.");
    switch (progress_.state()) {
      case BuildProgress::DONE:
        return Proceed();
      case BuildProgress::WANTS_ARCHIVE:
        return SendArchive();
      case BuildProgress::RUNNING:
        ctx_.RequeueAfter(began_ ? kFirstCheck : kLaterChecks);
        return Working();
      default:
        const std::string output = AsText(progress_.output(), kQuotedOutputBytes);
        return ctx_.Fail(Cat(Heading(ctx_, *current_), ", failed: ", Printable(progress_.failure()),
                             output.empty() ? "." : ". Its output ends:\n", output));
    }
  }

  Step<> Proceed() {
    if (current_ != nullptr && !current_->branch.empty() &&
        builder_.Label(kStepLabel) != current_->key()) {
      TRY(Save(*current_));
    }
    if (current_ == &plan_.back()) return ctx_.Succeed(current_->branch);
    agent::BuildStep next = (current_ == nullptr ? plan_.front() : current_[1]).request;
    next.set_after(progress_.id());
    began_ = true;
    return Ask(std::move(next));
  }

  // The builder takes no further step until this has passed.
  Step<> Save(const Action& action) {
    Cluster& cluster = ctx_.deps.cluster;
    const BranchPtr branch = cluster.GetBranch(kube::KeyOf(builder_.ns, action.branch));
    if (branch && IsWhole(*branch)) return {};
    if (!branch) {
      TRY(cluster.CreateStep(builder_, action.branch, action.key(), action.fresh));
    } else if (branch->status.failed || !branch->status.digest.empty()) {
      if (!branch->deleting) TRY(cluster.Delete(*branch));
    } else if (branch->status.waiting) {
      return ProgressOf(ctx_, Branch::kKind, *branch, branch->status);
    }
    return Outcome(Reason::kBuilding, Cat("Saving Branch ", action.branch, "."));
  }

  Step<> SendArchive() {
    const std::string& ns = builder_.ns;
    const UploadSite site(ctx_.deps.nodes.All(), ns, ctx_.deps.cluster.NamespaceUid(ns),
                          current_->upload);
    Result<std::string> data = site.Read(progress_.archive_bytes());
    if (!data) {
      ctx_.RequeueAfter(kPollInterval);
      return Outcome(Reason::kAwaitingUpload, Cat(Heading(ctx_, *current_), ", waits for upload ",
                                                  current_->upload, ", which no node has."));
    }
    agent::BuildStep part;
    part.set_id(current_->key());
    part.mutable_archive()->set_offset(progress_.archive_bytes());
    part.mutable_archive()->set_data(*std::move(data));
    return Ask(std::move(part));
  }

  Step<> Ask(agent::BuildStep step) {
    agent::Request request;
    *request.mutable_build_step() = std::move(step);
    const agent::Response response = TRY(node_->AskAgent(RefOf(builder_), std::move(request)));
    if (response.error().code() == agent::Error::UNIMPLEMENTED)
      return ctx_.Fail(TooOldTo("take a build's steps").message);
    if (!response.has_build_progress())
      return Fail("the builder's agent: ", Printable(response.error().message()));
    progress_ = response.build_progress();
    const auto found = std::ranges::find(plan_, progress_.id(), &Action::key);
    current_ = found == plan_.end() ? nullptr : &*found;
    if (current_ != nullptr && builder_.Label(kStepLabel) != current_->key()) LogOutput();
    return {};
  }

  void LogOutput() {
    std::optional<BuildStatus::Output>& seen = ctx_.status.output;
    if (!seen || seen->of != current_->key()) {
      seen = {current_->key()};
      ctx_.status.step = current_->number;
      if (!current_->title.empty()) ctx_.Log(Heading(ctx_, *current_));
    }
    const auto total =
        static_cast<int64_t>(std::min<uint64_t>(progress_.output_bytes(), INT64_MAX));
    if (total <= seen->bytes) return;
    const uint64_t unseen = total - std::exchange(seen->bytes, total);
    const size_t shown = std::min({unseen, progress_.output().size(), kMaxOutputBytes});
    ctx_.Log(Cat(unseen > shown ? Cat("[", unseen - shown, " bytes are left out]\n") : "",
                 AsText(progress_.output(), shown)));
  }

  Outcome Working() const {
    return {Reason::kBuilding, current_ == nullptr ? "Starting." : Heading(ctx_, *current_)};
  }

  BuildContext& ctx_;
  const Sandbox& builder_;
  const Plan& plan_;
  const HuskClientPtr node_ = ctx_.deps.nodes.Get(builder_.status.node_name);
  // The guest's latest word, which is untrusted, and the action that it is about, if any.
  BuildProgress progress_;
  const Action* current_ = nullptr;
  bool began_ = false;
};

}  // namespace

Outcome AdvanceBuilder(BuildContext& ctx, const Sandbox& builder, const Plan& plan) {
  return Driver(ctx, builder, plan).Run();
}

Outcome ProgressOf(BuildContext& ctx, const char* kind, const kube::Object& object,
                   const CommonStatus& status) {
  const Condition* ready = FindCondition(status, "Ready");
  if (ready == nullptr) return {Reason::kBuilding, Cat(kind, " ", object.name, " is new.")};
  std::string message = Cat(kind, " ", object.name, ": ", ready->message);
  if (ctx.status.log.empty() || ctx.status.log.back().text != message) ctx.Log(message);
  if (status.waiting) return {Reason::kBuilderWaiting, Cause{ready->reason, std::move(message)}};
  return {Reason::kBuilding, std::move(message)};
}

}  // namespace ramet::op
