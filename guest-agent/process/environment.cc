#include "guest-agent/process/environment.h"

#include <fcntl.h>
#include <unistd.h>

#include "guest-agent/base/files.h"
#include "guest-agent/base/log.h"
#include "lib/base/fd.h"
#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

using Variables = std::map<std::string, std::string>;

constexpr std::string_view kDefaultPath =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
// The kernel's MAX_ARG_STRLEN.
constexpr size_t kMaxVariableBytes = size_t{128} << 10;
// Shorter values aren't redacted, since they would match ordinary output by chance.
constexpr size_t kMinRedactedBytes = 4;

// /etc/profile replaces PATH, and E2B's clients run every command in a login shell.
constexpr const char* kLoginFolder = "/etc/profile.d";
constexpr const char* kLoginVariable = "RAMET_LOGIN_PATH";
constexpr std::string_view kLoginScript =
    "# Gives a login shell back the PATH that Ramet started it with.\n"
    "if [ -n \"${RAMET_LOGIN_PATH-}\" ]; then PATH=$RAMET_LOGIN_PATH; fi\n"
    "unset RAMET_LOGIN_PATH\n";

bool IsLoginShell(const std::vector<std::string>& argv) {
  const auto logs_in = [](std::string_view arg) {
    return arg == "--login" || (arg.starts_with('-') && !arg.starts_with("--") &&
                                arg.find('l') != std::string_view::npos);
  };
  return !argv.empty() && argv[0].ends_with("sh") && std::ranges::any_of(argv, logs_in);
}

bool HasNul(std::string_view text) { return text.find('\0') != std::string_view::npos; }

Result<> Merge(const google::protobuf::RepeatedPtrField<agent::Variable>& from, Variables& into) {
  for (const agent::Variable& variable : from) {
    const std::string& name = variable.name();
    if (name.empty() || HasNul(name) || name.find('=') != std::string::npos) {
      return Fail("a variable's name must not be empty, or contain \"=\" or a NUL byte");
    }
    if (HasNul(variable.value())) return Fail("the value of ", name, " contains a NUL byte");
    if (name.size() + variable.value().size() + 2 > kMaxVariableBytes) {
      return Fail("the value of ", name, " is over Linux's limit of 128 KiB");
    }
    into[name] = variable.value();
  }
  return {};
}

std::string Resolve(const std::string& base, const std::string& path) {
  if (path.empty()) return base;
  return path.starts_with('/') ? path : Cat(base, base.ends_with('/') ? "" : "/", path);
}

}  // namespace

Result<> Environment::SetImage(const agent::Boot& boot) {
  user_ = boot.user();
  directory_ = Resolve("/", boot.working_directory());
  image_variables_ = {{"PATH", std::string(kDefaultPath)}};
  TRY(Merge(boot.env(), image_variables_));
  image_account_.clear();
  for (const char* name : {"HOME", "USER", "LOGNAME"})
    image_account_.insert(image_variables_.extract(name));
  TRY(MakeDirectories(root_ + directory_));
  image_uid_ = TRY(Prepare({})).user.uid;
  if (Exists(root_ + kLoginFolder))
    LogFailure(Overwrite(Cat(root_, kLoginFolder, "/00-ramet-path.sh"), kLoginScript));
  return {};
}

Result<> Environment::SetSandbox(const agent::Setup& setup, uint32_t generation) {
  TRY(Merge(setup.env(), sandbox_variables_));
  for (const agent::Variable& variable : setup.env()) {
    AddRedaction(variable.value(), Cat("${", variable.name(), "}"));
  }
  sandbox_variables_["RAMET_SANDBOX"] = setup.name();
  sandbox_variables_["RAMET_INDEX"] = Cat(setup.index());

  TRY(Overwrite(root_ + "/run/ramet/name", setup.name() + "\n"));
  TRY(Overwrite(root_ + "/run/ramet/index", Cat(setup.index(), "\n")));
  TRY(Overwrite(root_ + "/run/ramet/generation", Cat(generation, "\n")));
  if (!setup.env().empty()) TRY(PublishVariables());
  // A guest whose disk is full can do without, and tries again in its next copy.
  LogFailure(
      trust_.Install(setup.authority(), AllVariables()).In("trust the namespace's authority"));

  if (setup.secret_files().empty()) return {};
  const User owner = TRY(FindUser(root_, user_));
  for (const agent::SecretFile& file : setup.secret_files()) {
    AddRedaction(file.contents(), Cat("$(< ", file.path(), ")"));
    TRY(WriteSecret(file, owner).In("write the secret file ", file.path()));
  }
  return {};
}

Result<> Environment::Unset(const std::string& name) {
  return sandbox_variables_.erase(name) > 0 ? PublishVariables() : Result<>();
}

std::string Environment::Absolute(const std::string& path) const {
  return Resolve(directory_, path);
}

Variables Environment::AllVariables() const {
  Variables variables = sandbox_variables_;
  variables.insert(image_variables_.begin(), image_variables_.end());
  return variables;
}

Result<> Environment::PublishVariables() const {
  std::string entries;
  for (const auto& [name, value] : sandbox_variables_) {
    // These two change with every fork, and have files of their own.
    if (name != "RAMET_SANDBOX" && name != "RAMET_INDEX") entries += Cat(name, '=', value, '\0');
  }
  const std::string path = root_ + "/run/ramet/env";
  TRY(ReplaceFile(path, entries, 0400));
  if (image_uid_ != 0 && lchown(path.c_str(), image_uid_, -1) < 0) return Errno("give away ", path);
  return {};
}

Result<> Environment::WriteSecret(const agent::SecretFile& file, const User& owner) const {
  if (!file.path().starts_with('/') || HasNul(file.path())) return Fail("it isn't a full path");
  const std::string path = root_ + file.path();
  TRY(MakeParents(path));
  // Always a new file: an old one could be open, or be a link to somewhere else.
  if (unlink(path.c_str()) < 0 && errno != ENOENT) return Errno("remove what is there");
  const Fd fd = TRY(Open(path, O_WRONLY | O_CREAT | O_EXCL, 0400));
  if (owner.uid != 0 && fchown(fd.get(), owner.uid, owner.gid) < 0) return Errno("set its owner");
  return WriteAll(fd.get(), file.contents());
}

Result<SpawnSpec> Environment::Prepare(const agent::ProcessConfig& config) const {
  User user = TRY(FindUser(root_, config.user().empty() ? user_ : config.user()));
  SpawnSpec spec{.argv = {config.argv().args().begin(), config.argv().args().end()},
                 .directory = root_ + Resolve(directory_, config.working_directory()),
                 .user = std::move(user)};
  if (std::ranges::any_of(spec.argv, HasNul) || HasNul(spec.directory)) {
    return Fail("the command or its working directory contains a NUL byte");
  }
  Variables variables = AllVariables();
  TRY(Merge(config.env(), variables));
  if (spec.user.uid == image_uid_) variables.insert(image_account_.begin(), image_account_.end());
  trust_.AddVariables(variables);
  variables.try_emplace("HOME", spec.user.home);
  for (const char* name : {"USER", "LOGNAME"}) {
    if (!spec.user.name.empty()) variables.try_emplace(name, spec.user.name);
  }
  if (IsLoginShell(spec.argv)) variables[kLoginVariable] = variables["PATH"];
  for (const auto& [name, value] : variables) spec.env.push_back(Cat(name, "=", value));
  spec.search_path = variables["PATH"];
  return spec;
}

void Environment::AddRedaction(std::string_view value, const std::string& name) {
  for (const std::string_view line : Split(value, '\n')) {
    if (line.size() >= kMinRedactedBytes) redactions_.emplace(line, name);
  }
}

std::string Environment::Redact(std::string output) const {
  // All matches are found before any is replaced, since one secret can overlap another.
  std::vector<const std::string*> names(output.size());
  for (const auto& [text, name] : redactions_) {
    for (size_t at = output.find(text); at != std::string::npos;
         at = output.find(text, at + text.size())) {
      std::fill_n(&names[at], text.size(), &name);
    }
  }
  std::string redacted;
  for (size_t at = 0; at < output.size(); ++at) {
    if (names[at] == nullptr) {
      redacted += output[at];
    } else if (at == 0 || names[at] != names[at - 1]) {
      redacted += *names[at];
    }
  }
  return Printable(redacted);
}

}  // namespace ramet::guest
