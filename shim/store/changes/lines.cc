#include "shim/store/changes/lines.h"

#include <git2.h>

#include <memory>

namespace ramet::changes {
namespace {

Result<> Git(int code) {
  if (code >= 0) return {};
  const git_error* error = git_error_last();
  return Fail("libgit2: ", error != nullptr ? error->message : "it gave no reason");
}

Result<> StartGit() {
  static const int code = git_libgit2_init();
  return Git(code);
}

git_merge_file_input InputOf(const std::string& text) {
  return {.version = GIT_MERGE_FILE_INPUT_VERSION, .ptr = text.data(), .size = text.size()};
}

Result<MergedText> MergeFavoring(const std::string& base, const Version& ours,
                                 const Version& theirs, git_merge_file_favor_t favor) {
  const git_merge_file_input common = InputOf(base), own = InputOf(ours.text),
                             other = InputOf(theirs.text);
  // The flag is what `git merge-file` has.
  const git_merge_file_options options{.version = GIT_MERGE_FILE_OPTIONS_VERSION,
                                       .our_label = ours.name.c_str(),
                                       .their_label = theirs.name.c_str(),
                                       .favor = favor,
                                       .flags = GIT_MERGE_FILE_SIMPLIFY_ALNUM};
  git_merge_file_result result{};
  TRY(Git(git_merge_file(&result, &common, &own, &other, &options)));
  MergedText merged{{result.ptr, result.ptr + result.len}, result.automergeable == 0};
  git_merge_file_result_free(&result);
  return merged;
}

}  // namespace

Result<Hunks> DiffLines(std::string_view before, std::string_view after, bool as_text) {
  TRY(StartGit());
  git_diff_options options{};
  TRY(Git(git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION)));
  options.flags = as_text ? GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC
                          : GIT_DIFF_FORCE_BINARY | GIT_DIFF_SHOW_BINARY;
  git_patch* made = nullptr;
  TRY(Git(git_patch_from_buffers(&made, before.data(), before.size(), "file", after.data(),
                                 after.size(), "file", &options)));
  const std::unique_ptr<git_patch, void (*)(git_patch*)> patch(made, git_patch_free);
  Hunks hunks;
  TRY(Git(git_patch_line_stats(nullptr, &hunks.added_lines, &hunks.removed_lines, made)));
  git_buf printed{};
  TRY(Git(git_patch_to_buf(&printed, made)));
  const std::string_view whole(printed.ptr, printed.size);
  const size_t header = whole.find(as_text ? "\n@@ " : "\nGIT binary patch\n");
  if (header != std::string_view::npos) hunks.text = whole.substr(header + 1);
  git_buf_dispose(&printed);
  return hunks;
}

Result<std::string> BlobId(std::string_view bytes) {
  TRY(StartGit());
  git_oid id{};
  TRY(Git(git_odb_hash(&id, bytes.data(), bytes.size(), GIT_OBJECT_BLOB)));
  return std::string(git_oid_tostr_s(&id));
}

Result<MergedText> MergeLines(const std::string& base, const Version& ours, const Version& theirs,
                              Merge::Resolution resolution) {
  TRY(StartGit());
  MergedText merged = TRY(MergeFavoring(base, ours, theirs, GIT_MERGE_FILE_FAVOR_NORMAL));
  if (merged.conflicts && (resolution == Merge::OURS || resolution == Merge::THEIRS)) {
    const auto favor =
        resolution == Merge::OURS ? GIT_MERGE_FILE_FAVOR_OURS : GIT_MERGE_FILE_FAVOR_THEIRS;
    merged.text = TRY(MergeFavoring(base, ours, theirs, favor)).text;
  }
  return merged;
}

}  // namespace ramet::changes
