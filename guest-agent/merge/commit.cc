#include "guest-agent/merge/commit.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <functional>

#include "guest-agent/base/files.h"
#include "guest-agent/merge/places.h"
#include "guest-agent/merge/writers.h"
#include "lib/base/file.h"
#include "lib/base/frame.h"

namespace ramet::guest {
namespace {

constexpr size_t kMaxListBytes = size_t{64} << 20;

template <typename... Parts>
Error Refusal(const Parts&... parts) {
  return {Cat(parts...), ECANCELED};
}

Error Overtaken() { return Refusal("it changed during the merge; try again"); }

Result<> Rename(const Place& from, const Place& to, unsigned flags = RENAME_NOREPLACE) {
  if (renameat2(from.directory.get(), from.name.c_str(), to.directory.get(), to.name.c_str(),
                flags) == 0) {
    return {};
  }
  return errno == EEXIST ? Overtaken() : Errno("rename it");
}

bool HasNewFile(const agent::Step& step) { return !step.in_place() && step.after().mode() != 0; }

// A directory's time changes with what is in it.
bool IsUntouched(const struct stat& now, const agent::Inode& then) {
  if (S_ISDIR(now.st_mode)) return now.st_uid == then.uid() && now.st_gid == then.gid();
  return now.st_ctim.tv_sec * 1'000'000'000 + now.st_ctim.tv_nsec == then.changed_unix_ns() &&
         (!S_ISREG(now.st_mode) || std::cmp_equal(now.st_size, then.size()));
}

class Transaction {
 public:
  explicit Transaction(const std::string& prefix) : places_(prefix) {}

  // The steps stay serialized, since a small guest may be given very many.
  Result<> Load(const std::string& name) {
    list_ = TRY(places_.InFolder("/", name));
    bytes_ = TRY(ReadFile(list_.ProcPath(), kMaxListBytes));
    for (std::string_view rest = bytes_; rest.size() >= kFrameHeaderBytes;) {
      steps_.push_back(rest.substr(kFrameHeaderBytes, FrameLength(rest)));
      rest.remove_prefix(kFrameHeaderBytes + steps_.back().size());
    }
    return {};
  }

  Result<> Commit(bool force) {
    const Writers writers = TRY(FindWriters());
    for (size_t i = 0; i < steps_.size(); ++i) {
      TRY(With(i, [&](const agent::Step& step) { return Check(step, i, writers, force); }));
    }
    Place undo = TRY(places_.InFolder("/", kUndoList));
    TRY(Rename(list_, undo));
    list_ = std::move(undo);
    size_t begun = 0;
    Result<> done = places_.Sync();
    for (; done && begun < steps_.size(); ++begun) {
      done = With(begun, [&](const agent::Step& step) { return Take(step, begun); });
    }
    if (done) done = Close();
    if (done) return {};
    if (const Result<> undone = Undo(begun); !undone) {
      return Error{
          Cat(done.error().message, "; and it can't be taken back: ", undone.error().message), EIO};
    }
    return done;
  }

  // Of the first `count` steps. It can be repeated, wherever it or they were cut short.
  Result<> Undo(size_t count = SIZE_MAX) {
    Result<> undone;
    for (size_t i = std::min(count, steps_.size()); i-- > 0;) {
      Result<> one = With(i, [&](const agent::Step& step) { return TakeBack(step, i); });
      if (undone) undone = std::move(one);
    }
    return undone ? Close() : undone;
  }

 private:
  Result<> With(size_t index, const std::function<Result<>(const agent::Step&)>& use) const {
    agent::Step step;
    if (!step.ParseFromArray(steps_[index].data(), static_cast<int>(steps_[index].size()))) {
      return Fail("the list of steps is damaged");
    }
    return use(step).In(PathOf(step));
  }

  Result<> Check(const agent::Step& step, size_t index, const Writers& writers, bool force) {
    const Place waiting = TRY(places_.InFolder(step.root(), NewName(index)));
    if (HasNewFile(step) && TRY(waiting.Stat()).st_mode == 0)
      return Refusal("its new file is gone");
    const agent::Inode& before = step.before();
    if (before.mode() == 0) return {};
    const struct stat now = TRY(TRY(Reach(step)).Stat());
    if (now.st_ino != before.number() || now.st_mode != before.mode()) return Overtaken();
    const auto writer = writers.find({now.st_dev, now.st_ino});
    if (writer == writers.end()) return IsUntouched(now, before) ? Result<>() : Overtaken();
    if (force || step.in_place()) return {};
    return Refusal(writer->second, " has it open for writing; end that, or force the merge");
  }

  Result<Place> Reach(const agent::Step& step) {
    Result<Place> place = places_.Of(step);
    const int code = place ? 0 : place.error().code;
    if (code == ENOENT || code == ENOTDIR || code == ELOOP) return Overtaken();
    return place;
  }

  Result<> Take(const agent::Step& step, size_t index) {
    const Place place = TRY(Reach(step));
    if (step.in_place()) return place.SetAttributes(step.after());
    std::error_code error;
    if (S_ISDIR(step.before().mode()) && !std::filesystem::is_empty(place.ProcPath(), error)) {
      return Overtaken();
    }
    if (step.before().mode() != 0) {
      TRY(Rename(place, TRY(places_.InFolder(step.root(), OldName(index)))));
    }
    if (!HasNewFile(step)) return {};
    return Rename(TRY(places_.InFolder(step.root(), NewName(index))), place);
  }

  Result<> TakeBack(const agent::Step& step, size_t index) {
    if (step.in_place()) {
      // A file that is immutable has refused the step as well.
      const Result<> restored = TRY(places_.Of(step)).SetAttributes(step.before());
      return restored || restored.error().code == EPERM ? Result<>() : restored;
    }
    const Place fresh = TRY(places_.InFolder(step.root(), NewName(index)));
    const Place old = TRY(places_.InFolder(step.root(), OldName(index)));
    const bool placed = HasNewFile(step) && TRY(fresh.Stat()).st_mode == 0;
    const bool displaced = TRY(old.Stat()).st_mode != 0;
    if (!placed && !displaced) return {};
    const Place place = TRY(places_.Of(step));
    // After a crash a rename can have reached the disk at one end only.
    const struct stat now = TRY(place.Stat());
    if (placed && now.st_mode != 0 && now.st_ino != step.before().number()) {
      TRY(Rename(place, fresh));
    }
    return displaced ? Rename(old, place, 0) : Result<>();
  }

  // From here on, a boot leaves the files as they are.
  Result<> Close() {
    TRY(places_.Sync());
    if ((unlink(list_.ProcPath().c_str()) < 0 && errno != ENOENT) ||
        fsync(list_.directory.get()) < 0) {
      return Errno("remove the list of steps");
    }
    return {};
  }

  Places places_;
  Place list_;
  std::string bytes_;
  std::vector<std::string_view> steps_;
};

}  // namespace

Result<> CheckMergeId(const std::string& id) {
  if (!id.empty() && id.find_first_not_of("0123456789abcdef") == std::string::npos) return {};
  return Fail("a merge's id is hexadecimal");
}

Result<> CommitMerge(const std::string& prefix, const agent::Commit& request) {
  TRY(CheckMergeId(request.id()));
  Transaction transaction(prefix);
  TRY(transaction.Load(request.id()).In("the merge's files are not ready"));
  return transaction.Commit(request.force());
}

Result<> UndoUnfinishedMerge(const std::string& prefix) {
  if (!Exists(Cat(Places(prefix).FolderPath("/"), "/", kUndoList))) return {};
  Transaction transaction(prefix);
  TRY(transaction.Load(kUndoList));
  return transaction.Undo().In("take back an unfinished merge");
}

}  // namespace ramet::guest
