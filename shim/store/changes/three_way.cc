#include "shim/store/changes/three_way.h"

#include "shim/store/changes/lines.h"

namespace ramet::changes {
namespace {

class Merger {
 public:
  Merger(const ThreeWay& how, const File& base, const File& ours, const File& theirs)
      : how_(how), base_(base), ours_(ours), theirs_(theirs) {}

  Result<Outcome> Run() && {
    if (TRY(Same(ours_, theirs_))) return Outcome{ours_};
    if (TRY(Same(ours_, base_))) return Outcome{theirs_};
    if (ours_.type() != theirs_.type()) {
      outcome_.file =
          Prefer(ours_.exists() && theirs_.exists() ? Conflict::TYPE : Conflict::REMOVED);
      return std::move(outcome_);
    }
    outcome_.file = TRY(Contents());
    agent::Inode& inode = outcome_.file.inode;
    inode.set_mode(Pick([](auto& a, auto& b) { return a.mode() == b.mode(); }).mode());
    inode.set_uid(Pick([](auto& a, auto& b) { return a.uid() == b.uid(); }).uid());
    inode.set_gid(Pick([](auto& a, auto& b) { return a.gid() == b.gid(); }).gid());
    *inode.mutable_attributes() = Pick(SameExtendedAttributes).attributes();
    return std::move(outcome_);
  }

 private:
  bool has_base() const { return base_.type() == ours_.type(); }

  void Note(Conflict::Kind kind, bool resolved) {
    if (outcome_.conflict == Conflict::KIND_UNSPECIFIED || (outcome_.resolved && !resolved)) {
      outcome_.conflict = kind;
    }
    outcome_.resolved &= resolved;
  }

  // For a conflict that markers can't show.
  const File& Prefer(Conflict::Kind kind) {
    Note(kind, how_.resolution == Merge::OURS || how_.resolution == Merge::THEIRS);
    return how_.resolution == Merge::THEIRS ? theirs_ : ours_;
  }

  // The inode that has the merged value of one attribute.
  const agent::Inode& Pick(bool (*same)(const agent::Inode&, const agent::Inode&)) {
    if (same(ours_.inode, theirs_.inode)) return ours_.inode;
    if (has_base() && same(base_.inode, theirs_.inode)) return ours_.inode;
    if (has_base() && same(base_.inode, ours_.inode)) return theirs_.inode;
    return Prefer(Conflict::ATTRIBUTES).inode;
  }

  Result<File> Contents() {
    if (TRY(SameContents(ours_, theirs_)) || TRY(SameContents(base_, theirs_))) return ours_;
    if (TRY(SameContents(base_, ours_))) return theirs_;
    if (ours_.type() != S_IFREG) return Prefer(Conflict::CONTENTS);
    const std::optional<std::string> base = TRY((has_base() ? base_ : File()).ReadWhole());
    const std::optional<std::string> ours = TRY(ours_.ReadWhole());
    const std::optional<std::string> theirs = TRY(theirs_.ReadWhole());
    if (!IsText(base) || !IsText(ours) || !IsText(theirs)) return Prefer(Conflict::CONTENTS);
    MergedText merged =
        TRY(MergeLines(*base, {how_.our_name, *ours}, {how_.their_name, *theirs}, how_.resolution));
    if (merged.conflicts) Note(Conflict::LINES, how_.resolution != Merge::NONE);
    File file{ours_.inode};
    file.inode.set_size(merged.text.size());
    file.text = std::make_shared<const std::string>(std::move(merged.text));
    return file;
  }

  const ThreeWay& how_;
  const File& base_;
  const File& ours_;
  const File& theirs_;
  Outcome outcome_;
};

}  // namespace

Result<Outcome> ThreeWay::Run(const File& base, const File& ours, const File& theirs) const {
  return Merger(*this, base, ours, theirs).Run();
}

}  // namespace ramet::changes
