#include "cli/build/context.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <fnmatch.h>

#include <span>

#include "lib/base/file.h"
#include "lib/tree/reader.h"
#include "shim/store/saved/blob.h"

namespace ramet::cli {
namespace {

namespace fs = std::filesystem;

// Gives each file's entry and then its contents to `sink`. Returns a hash of them all.
Result<std::string> ReadFiles(const std::map<std::string, fs::path>& files,
                              const tree::Sink& sink) {
  store::Digester digester;
  for (const auto& [name, path] : files) {
    agent::Piece header;
    agent::Entry& entry = *header.mutable_entry() = TRY(tree::Describe(path));
    const bool is_file = S_ISREG(entry.mode());
    if (!is_file && !S_ISDIR(entry.mode()) && !S_ISLNK(entry.mode())) continue;
    entry.set_path(name);
    if (!is_file) entry.clear_size();
    digester.Add(Cat(name, '\0', entry.link(), '\0', entry.mode(), ' ', entry.size(), ' '));
    TRY(sink(std::move(header)));
    if (!is_file) continue;
    const Fd file = TRY(ramet::Open(path, O_RDONLY));
    TRY(tree::ReadAll(file.get(), [&](agent::Piece piece) {
      digester.Add(piece.data());
      return sink(std::move(piece));
    }));
  }
  return digester.Finish().digest.substr(sizeof "sha256");
}

bool WritePiece(archive* tar, const agent::Piece& piece) {
  if (piece.has_data())
    return archive_write_data(tar, piece.data().data(), piece.data().size()) >= 0;
  const agent::Entry& file = piece.entry();
  const std::shared_ptr<archive_entry> entry(archive_entry_new(), archive_entry_free);
  archive_entry_set_pathname(entry.get(), file.path().c_str());
  archive_entry_set_mode(entry.get(), file.mode());
  archive_entry_set_size(entry.get(), static_cast<int64_t>(file.size()));
  archive_entry_set_mtime(entry.get(), file.modified_unix_ns() / 1'000'000'000, 0);
  if (S_ISLNK(file.mode())) archive_entry_set_symlink(entry.get(), file.link().c_str());
  return archive_write_header(tar, entry.get()) == ARCHIVE_OK;
}

std::vector<fs::path> Matches(const fs::path& root, const std::string& source) {
  if (std::error_code ignored; fs::exists(fs::symlink_status(root / source, ignored)))
    return {root / source};
  std::vector<fs::path> paths{root};
  for (const fs::path& part : fs::path(source).relative_path()) {
    if (part.empty() || part == ".") continue;
    for (const fs::path& parent : std::exchange(paths, {})) {
      std::error_code not_a_directory;
      for (const fs::path& path : fs::directory_iterator(parent, not_a_directory)) {
        if (fnmatch(part.c_str(), path.filename().c_str(), 0) == 0) paths.push_back(path);
      }
    }
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

Result<BuildContext> BuildContext::Open(const std::string& directory) {
  std::error_code error;
  const fs::path root = fs::canonical(directory, error);
  if (error || !fs::is_directory(root, error)) return Fail(directory, " is not a directory");
  const Result<std::string> ignored = ReadFile(root / ".dockerignore");
  if (!ignored && ignored.error().code != ENOENT) return ignored.error();
  return BuildContext(root, dockerfile::IgnoreList(ignored ? *ignored : ""));
}

Result<std::string> BuildContext::Add(const std::string& source) {
  const std::string name =
      TRY(ReadFiles(TRY(List(source)), [](const agent::Piece&) { return Result<>(); }));
  uploads_[name] = source;
  return name;
}

Result<> BuildContext::Pack(const std::string& upload, const std::string& file) const {
  const std::shared_ptr<archive> tar(archive_write_new(), archive_write_free);
  const auto check = [&](bool done) -> Result<> {
    if (done) return {};
    const char* cause = archive_error_string(tar.get());
    return Fail("write ", file, ": ", cause != nullptr ? cause : "it failed");
  };
  // GNU's format takes names as they are, in any encoding.
  TRY(check(archive_write_set_format_gnutar(tar.get()) == ARCHIVE_OK &&
            archive_write_add_filter_gzip(tar.get()) == ARCHIVE_OK &&
            archive_write_set_bytes_in_last_block(tar.get(), 1) == ARCHIVE_OK &&
            archive_write_open_filename(tar.get(), file.c_str()) == ARCHIVE_OK));
  const std::string& source = uploads_.at(upload);
  const std::string name = TRY(ReadFiles(TRY(List(source)), [&](const agent::Piece& piece) {
    return check(WritePiece(tar.get(), piece));
  }));
  if (name != upload) return Fail(Printable(source), " changed while it was read; build again");
  return check(archive_write_close(tar.get()) == ARCHIVE_OK);
}

Result<BuildContext::Listing> BuildContext::List(const std::string& source) const {
  Listing listing;
  for (const fs::path& match : Matches(root_, source)) {
    // A link that is named itself is followed, as Docker does.
    std::error_code error;
    const fs::path real = fs::canonical(match, error);
    if (error) return Fail(Printable(match.string()), ": ", error.message());
    if (*real.lexically_relative(root_).begin() == "..")
      return Fail(Printable(match.string()), " leads outside the context, ", root_.string());
    TRY(AddTree(match.lexically_relative(root_), real, listing));
  }
  if (listing.empty())
    return Fail(Printable(source), " is not in ", root_.string(),
                ", or .dockerignore leaves it out");
  return listing;
}

Result<> BuildContext::AddTree(const std::string& name, const fs::path& path, Listing& to) const {
  const bool ignored = name != "." && ignored_.Ignores(name);
  if (!ignored) to[name] = path;
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(path, error)) || (ignored && !ignored_.has_exceptions()))
    return {};
  for (fs::directory_iterator it(path, error); !error && it != end(it); it.increment(error))
    TRY(AddTree((name / it->path().filename()).lexically_normal(), it->path(), to));
  if (error) return Fail(Printable(path.string()), ": ", error.message());
  return {};
}

}  // namespace ramet::cli
