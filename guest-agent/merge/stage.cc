#include "guest-agent/merge/stage.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "guest-agent/base/files.h"
#include "guest-agent/merge/commit.h"
#include "lib/base/file.h"
#include "lib/base/frame.h"
#include "lib/base/retry.h"

namespace ramet::guest {
namespace {

constexpr const char* kDraftList = "draft";
// Long enough for the merge before to clear up.
constexpr std::chrono::seconds kLockTimeout(10);

}  // namespace

Result<std::unique_ptr<Stage>> Stage::Create(const std::string& prefix, const std::string& id) {
  TRY(CheckMergeId(id));
  Fd lock = TRY(Open(prefix + "/", O_RDONLY | O_DIRECTORY));
  if (!RetryUntil(After(kLockTimeout), {std::chrono::milliseconds(50), std::chrono::seconds(1)},
                  [&] { return flock(lock.get(), LOCK_EX | LOCK_NB) == 0; })) {
    return Error{"another merge into it is under way", ECANCELED};
  }
  TRY(UndoUnfinishedMerge(prefix));
  std::unique_ptr<Stage> stage(new Stage(prefix, id, std::move(lock)));
  TRY(stage->MakeFolder("/"));
  const Place list = TRY(stage->places_.InFolder("/", kDraftList));
  stage->list_ = TRY(Open(list.ProcPath(), O_WRONLY | O_CREAT | O_EXCL));
  return stage;
}

Stage::~Stage() {
  const std::string folder = places_.FolderPath("/");
  // First, so that no Commit begins with a part of its files gone.
  unlink(Cat(folder, "/", id_).c_str());
  if (Exists(Cat(folder, "/", kUndoList))) return;
  for (const std::string& root : roots_) (void)RemoveTree(places_.FolderPath(root));
}

Result<> Stage::MakeFolder(const std::string& root) {
  if (!roots_.insert(root).second) return {};
  const std::string folder = places_.FolderPath(root);
  TRY(RemoveTree(folder));
  return mkdir(folder.c_str(), 0700) == 0 ? Result<>() : Errno("make ", folder);
}

Result<> Stage::Take(const agent::Piece& piece) {
  const bool fills = piece.has_data() || piece.has_hole_bytes();
  if (Result<> done = fills ? Fill(piece) : FinishFile(); !done) {
    return std::move(done).In(PathOf(step_));
  }
  if (piece.has_step()) return Begin(piece.step()).In(PathOf(piece.step()));
  return piece.has_end() ? Publish() : Result<>();
}

Result<> Stage::Begin(const agent::Step& step) {
  step_ = step;
  TRY(WriteAll(list_.get(), EncodeFrame(step.SerializeAsString())));
  TRY(MakeFolder(step.root()));
  const size_t index = steps_++;
  if (step.in_place() || step.after().mode() == 0) return {};
  Place place = TRY(places_.InFolder(step.root(), NewName(index)));
  if (!step.has_same_as()) {
    place_ = std::move(place);
    return MakeFile();
  }
  const int folder = place.directory.get();
  if (linkat(folder, NewName(step.same_as()).c_str(), folder, place.name.c_str(), 0) == 0)
    return {};
  return Errno("make a hard link");
}

Result<> Stage::MakeFile() {
  const agent::Inode& inode = step_.after();
  const std::string path = place_.ProcPath();
  offset_ = 0;
  if (S_ISREG(inode.mode())) {
    file_ = TRY(Own(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "make it"));
    return {};
  }
  const int made = S_ISDIR(inode.mode())   ? mkdir(path.c_str(), 0700)
                   : S_ISLNK(inode.mode()) ? symlink(inode.link().c_str(), path.c_str())
                                           : mknod(path.c_str(), inode.mode(), inode.device());
  return made == 0 ? Result<>() : Errno("make it");
}

Result<> Stage::Fill(const agent::Piece& piece) {
  const uint64_t size = piece.has_data() ? piece.data().size() : piece.hole_bytes();
  if (!file_ || size > step_.after().size() - offset_) return Fail("too much of it has come");
  return WriteAllAt(file_.get(), piece.data(), std::exchange(offset_, offset_ + size));
}

Result<> Stage::FinishFile() {
  const Place place = std::move(place_);
  if (const Fd file = std::move(file_)) {
    if (offset_ != step_.after().size()) return Fail("only a part of it has come");
    if (ftruncate(file.get(), static_cast<off_t>(offset_)) < 0) return Errno("set its size");
  }
  return place.directory ? place.SetAttributes(step_.after()) : Result<>();
}

Result<> Stage::Publish() {
  TRY(places_.Sync());
  const Place draft = TRY(places_.InFolder("/", kDraftList));
  const int folder = draft.directory.get();
  return renameat(folder, kDraftList, folder, id_.c_str()) == 0 ? Result<>()
                                                                : Errno("list the steps");
}

}  // namespace ramet::guest
