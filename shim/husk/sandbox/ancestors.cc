#include "shim/husk/sandbox/ancestors.h"

#include "lib/base/log.h"
#include "shim/husk/sandbox/bundle.h"

namespace ramet::husk {
namespace {

// Most forks are gone by then, and so never cost a flush.
constexpr auto kLongestWithMemory = std::chrono::minutes(1);
constexpr auto kFlushInterval = std::chrono::seconds(30);
// Of the guest's own making. It can't hold memory, or the node's time, for ever.
constexpr int kMostFailures = 3;

std::string KeyOfInstant(const Ref& guest, const snapshot::Instant& instant) {
  return Cat(guest.ns(), "/", instant.source(), "/", instant.at_unix_ns());
}

}  // namespace

Ancestor::Ancestor(Keeper& keeper, const Flusher& flusher, CaptureNote note, SnapshotRef snapshot,
                   bool kept)
    : keeper_(keeper),
      flusher_(flusher),
      note_(std::move(note)),
      instant_(snapshot->state.instant()),
      kept_(kept),
      snapshot_(std::move(snapshot)) {}

Ancestor::~Ancestor() {
  // First, so that it is the keeper that waits for the layers to be freed.
  snapshot_.reset();
  if (kept_) keeper_.Drop(note_);
}

Result<SnapshotRef> Ancestor::Disks() {
  const std::scoped_lock flushing(flushing_);
  if (hopeless_) return *hopeless_;
  Result<SnapshotRef> disks = flusher_.Flush(note_.ref().ns(), snapshot_);
  if (disks && *disks == snapshot_) return disks;
  if (const int code = disks ? 0 : disks.error().code;
      !disks && code != ENOTSUP && (code != ECANCELED || ++failures_ < kMostFailures)) {
    return disks;
  }
  const std::scoped_lock keeping(keeping_);
  if (disks) {
    snapshot_ = *disks;
    if (kept_) Put();
  } else {
    hopeless_ = disks.error();
    snapshot_.reset();
    if (std::exchange(kept_, false)) keeper_.Drop(note_);
  }
  return disks;
}

void Ancestor::Keep() {
  const std::scoped_lock keeping(keeping_);
  if (snapshot_ && !std::exchange(kept_, true)) Put();
}

void Ancestor::Put() {
  Result<Snapshot> copy = CopyOf(*snapshot_);
  const Result<> put =
      copy ? keeper_.Put(note_, {*std::move(copy), instant_.at_unix_ns()}) : copy.error();
  if (!put) LogWarning("a fork's instant won't outlive this husk: ", put.error().message);
}

Ancestors::Ancestors(Keeper& keeper, const Flusher& flusher)
    : keeper_(keeper), flusher_(flusher), flushing_([this](const std::stop_token& stop) {
        while (Sleep(kFlushInterval, stop)) FlushOld();
      }) {}

CaptureNote Ancestors::NoteOn(const Ref& guest, const Snapshot& snapshot) {
  CaptureNote note;
  note.mutable_ref()->set_ns(guest.ns());
  note.set_source(snapshot.state.instant().source());
  *note.mutable_metadata()->mutable_shape() = snapshot.metadata.shape();
  note.set_ancestor(Cat(guest.id(), "/", UnixNanos(), "/", ++made_));
  return note;
}

std::shared_ptr<Ancestor> Ancestors::Add(CaptureNote note, SnapshotRef snapshot, bool kept) {
  auto added =
      std::make_shared<Ancestor>(keeper_, flusher_, std::move(note), std::move(snapshot), kept);
  by_name_[added->name()] = added;
  return added;
}

Lineage Ancestors::Descend(const Ref& guest, const SnapshotRef& snapshot, const Lineage& further) {
  if (!snapshot->state.has_instant()) return {};
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<Ancestor>& shared = by_instant_[KeyOfInstant(guest, snapshot->state.instant())];
  Lineage lineage{shared.lock()};
  if (!lineage[0]) shared = lineage[0] = Add(NoteOn(guest, *snapshot), snapshot, /*kept=*/false);
  std::copy_n(further.begin(), std::min(further.size(), kMaxAncestors - 1),
              std::back_inserter(lineage));
  return lineage;
}

std::shared_ptr<Ancestor> Ancestors::Adopt(const CaptureNote& note) {
  Result<CaptureResult> capture = keeper_.Get(note);
  if (!capture) {
    LogWarning("a fork's instant is lost: ", capture.error().message);
    keeper_.Drop(note);
    return nullptr;
  }
  Keeper::Complete(note, *capture);
  const std::scoped_lock lock(mutex_);
  return Add(note, std::make_shared<const Snapshot>(std::move(capture->snapshot)), /*kept=*/true);
}

Lineage Ancestors::Find(const google::protobuf::RepeatedPtrField<std::string>& names) {
  const std::scoped_lock lock(mutex_);
  Lineage lineage;
  // Without a nearer one, a further one would be taken for it.
  for (const std::string& name : names) {
    std::shared_ptr<Ancestor> found = by_name_[name].lock();
    if (!found) break;
    lineage.push_back(std::move(found));
  }
  return lineage;
}

Result<Lineage> Ancestors::Detach(const Ref& guest, Snapshot& snapshot) {
  const std::vector<SnapshotRef> bundled = TRY(Unbundle(snapshot));
  const std::scoped_lock lock(mutex_);
  Lineage lineage;
  for (const SnapshotRef& each : bundled) {
    lineage.push_back(Add(NoteOn(guest, *each), each, /*kept=*/false));
  }
  return lineage;
}

void Ancestors::FlushOld() {
  std::unique_lock lock(mutex_);
  const auto gone = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(by_instant_, gone);
  std::erase_if(by_name_, gone);
  const auto all = by_name_;
  lock.unlock();
  for (const auto& [name, weak] : all) {
    const std::shared_ptr<Ancestor> ancestor = weak.lock();
    // After a failure it is tried again, and whoever needs it meanwhile is told why.
    if (ancestor && Clock::now() > ancestor->held_since() + kLongestWithMemory) {
      (void)ancestor->Disks();
    }
  }
}

std::vector<SnapshotRef> DisksOf(const Lineage& lineage) {
  std::vector<SnapshotRef> all;
  for (const std::shared_ptr<Ancestor>& ancestor : lineage) {
    const Result<SnapshotRef> disks = ancestor->Disks();
    if (!disks) {
      LogWarning("a fork is saved without its instant: ", disks.error().message);
      break;
    }
    all.push_back(*disks);
  }
  return all;
}

}  // namespace ramet::husk
