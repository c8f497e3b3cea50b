#include "shim/husk/vmm/keeper_process.h"

#include <array>

#include "lib/base/frame.h"
#include "lib/base/log.h"
#include "proto/keeper.pb.h"
#include "shim/husk/vmm/capture.h"
#include "shim/husk/vmm/validate_snapshot.h"
#include "shim/store/escrow.h"

namespace ramet::husk {
namespace {

constexpr size_t kMaxKeeperReplyBytes = size_t{512} << 20;

keeper::Request KeeperRequest(keeper::Request::Kind kind, const std::string& name) {
  keeper::Request request;
  request.set_kind(kind);
  request.set_name(name);
  return request;
}

Result<Fd> TellKeeper(const Options& options, const keeper::Request& request,
                      std::span<const int> fds, Deadline deadline) {
  Fd socket = TRY(VmmProcess::Dial(options, kKeeperName));
  TRY(SendFrame(socket.get(), request.SerializeAsString(), deadline, fds));
  return socket;
}

Result<keeper::Reply> AwaitKeeper(const Fd& socket, std::vector<Fd>* fds = nullptr) {
  keeper::Reply reply = TRY(
      ReceiveMessage<keeper::Reply>(socket.get(), kMaxKeeperReplyBytes, After(kCaptureTimeout), fds)
          .In("wait for the keeper"));
  if (!reply.error().empty()) return Fail("capture the VM: ", reply.error());
  return reply;
}

Result<CaptureResult> AwaitCapture(const Fd& socket, const CaptureNote& note) {
  std::vector<Fd> fds;
  vmm::Reply reply;
  if (!reply.ParseFromString(TRY(AwaitKeeper(socket, &fds)).answer())) {
    return Fail("the VMM's reply is malformed");
  }
  return ReadCapture(std::move(reply), std::move(fds), note.metadata().shape(),
                     /*may_lack_machine=*/!note.ancestor().empty());
}

CaptureNote EscrowNote(const std::string& vmm) {
  CaptureNote note;
  note.set_escrow_of(vmm);
  return note;
}

class EscrowBox final : public KeptDisks {
 public:
  EscrowBox(Keeper& keeper, std::string name, Fd box)
      : keeper_(keeper), name_(std::move(name)), box_(std::move(box)) {}
  ~EscrowBox() override {
    // First, so that it is the keeper that waits for the layers to be freed.
    box_ = Fd();
    keeper_.Drop(EscrowNote(name_));
  }

  const std::string& name() const override { return name_; }
  Result<Snapshot> Read(const Shape& shape) const override {
    store::Salvage salvage = TRY(store::ReadEscrow(box_));
    Snapshot disks{.state = std::move(salvage.state), .fds = std::move(salvage.fds)};
    TRY(ValidateLayers(disks, shape));
    *disks.metadata.mutable_shape() = shape;
    return disks;
  }

 private:
  Keeper& keeper_;
  const std::string name_;
  Fd box_;
};

}  // namespace

KeeperProcess::KeeperProcess(const Options& options) : options_(options) {
  if (auto adopted = VmmProcess::Adopt(options, kKeeperName)) process_ = *std::move(adopted);
}

Result<> KeeperProcess::Start() {
  const std::scoped_lock lock(mutex_);
  if (process_ && !Poll(process_->exit_fd(), POLLIN, Clock::now())) return {};
  if (process_) {
    LogWarning("the keeper has died, so the captures that it held will end with this husk: ",
               process_->ExitReason());
  }
  // First, since the next has the same directory and cgroup.
  process_.reset();
  process_ = TRY(VmmProcess::SpawnKeeper(options_).In("start the keeper"));
  return {};
}

Result<CaptureResult> KeeperProcess::Capture(const VmmProcess& vmm, const CaptureNote& note) {
  TRY(Start());
  const Shape& shape = note.metadata().shape();
  Attachments tops;
  keeper::Request request = KeeperRequest(keeper::Request::CALL, NameOf(note));
  request.set_note(note.SerializeAsString());
  vmm::Request capture = TRY(PrepareCapture(options_, vmm, shape, tops));
  capture.mutable_capture()->set_without_free_pages(note.for_branch());
  request.set_body(capture.SerializeAsString());
  // Last, since the VMM serves nothing else between a connection and its request.
  Fd to_vmm = TRY(VmmProcess::Dial(options_, vmm.name()));
  std::vector<int> fds = tops.fds();
  fds.insert(fds.begin(), to_vmm.get());
  const Fd socket = TRY(TellKeeper(options_, request, fds, After(kCaptureTimeout)));
  // The VMM then sees it close if the keeper dies.
  to_vmm = Fd();
  return AwaitCapture(socket, note);
}

Result<std::shared_ptr<KeptDisks>> KeeperProcess::KeepDisks(const VmmProcess& vmm) {
  TRY(Start());
  vmm::Request share;
  share.mutable_share_escrow();
  std::vector<Fd> box;
  TRY(vmm.Call(share, {}, After(kCaptureTimeout), &box));
  if (box.size() != 1) return Fail("the VMM has no escrow for its disks");
  const CaptureNote note = EscrowNote(vmm.name());
  keeper::Request request = KeeperRequest(keeper::Request::PUT, NameOf(note));
  request.set_note(note.SerializeAsString());
  TRY(AwaitKeeper(
      TRY(TellKeeper(options_, request, std::array{box[0].get()}, After(kCaptureTimeout)))));
  return {std::make_shared<EscrowBox>(*this, vmm.name(), std::move(box[0]))};
}

std::shared_ptr<KeptDisks> KeeperProcess::AdoptDisks(const std::string& name) {
  const keeper::Request request = KeeperRequest(keeper::Request::GET, NameOf(EscrowNote(name)));
  const Result<Fd> socket = TellKeeper(options_, request, {}, After(kCaptureTimeout));
  std::vector<Fd> box;
  if (!socket || !AwaitKeeper(*socket, &box) || box.size() != 1) return nullptr;
  return std::make_shared<EscrowBox>(*this, name, std::move(box[0]));
}

void KeeperProcess::DropDisksBut(const std::set<std::string>& names) {
  const Result<std::vector<Entry>> entries = ListAll();
  for (const auto& [note, settled] : entries ? *entries : std::vector<Entry>()) {
    if (!note.escrow_of().empty() && !names.contains(note.escrow_of())) Drop(note);
  }
}

Result<std::vector<Keeper::Entry>> KeeperProcess::List() {
  std::vector<Entry> entries = TRY(ListAll());
  std::erase_if(entries, [](const Entry& entry) { return !entry.note.escrow_of().empty(); });
  return entries;
}

Result<std::vector<Keeper::Entry>> KeeperProcess::ListAll() {
  std::vector<Entry> entries;
  if (const std::scoped_lock lock(mutex_); !process_) return entries;
  const Fd socket = TRY(
      TellKeeper(options_, KeeperRequest(keeper::Request::LIST, ""), {}, After(kCaptureTimeout)));
  const keeper::Reply reply = TRY(AwaitKeeper(socket));
  for (const keeper::Reply::Entry& listed : reply.entries()) {
    Entry entry{.settled = listed.settled()};
    if (entry.note.ParseFromString(listed.note())) entries.push_back(std::move(entry));
  }
  return entries;
}

Result<> KeeperProcess::Put(const CaptureNote& note, const CaptureResult& capture) {
  TRY(Start());
  vmm::Reply answer;
  answer.set_at_unix_ns(capture.at_unix_ns);
  *answer.mutable_captured() = capture.report;
  *answer.mutable_captured()->mutable_snapshot() = capture.snapshot.state;
  keeper::Request request = KeeperRequest(keeper::Request::PUT, NameOf(note));
  request.set_note(note.SerializeAsString());
  request.set_body(answer.SerializeAsString());
  const Attachments layers(capture.snapshot.fds);
  const Fd socket = TRY(TellKeeper(options_, request, layers.fds(), After(kCaptureTimeout)));
  TRY(AwaitKeeper(socket));
  return {};
}

Result<CaptureResult> KeeperProcess::Get(const CaptureNote& note) {
  const keeper::Request request = KeeperRequest(keeper::Request::GET, NameOf(note));
  const Fd socket = TRY(TellKeeper(options_, request, {}, After(kCaptureTimeout)));
  return AwaitCapture(socket, note);
}

// If this fails and the keeper lives, the next husk lists the entry, and the operator removes it.
void KeeperProcess::Drop(const CaptureNote& note) {
  (void)TellKeeper(options_, KeeperRequest(keeper::Request::DROP, NameOf(note)), {}, Clock::now());
}

}  // namespace ramet::husk
