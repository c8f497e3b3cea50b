// The user, directory and variables that commands start with. They come from the image, and from
// each sandbox that this guest was forked from.
#pragma once

#include <map>
#include <string>

#include "guest-agent/process/spawn.h"
#include "guest-agent/process/trust.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

// No error that it returns holds a variable's value or a secret file's contents.
class Environment {
 public:
  // `root` goes in front of every file's path. It is empty in a guest.
  explicit Environment(std::string root) : root_(std::move(root)) {}

  const std::string& root() const { return root_; }

  // It can be called again, with other defaults.
  Result<> SetImage(const agent::Boot& boot);

  // Adds the sandbox's variables, and writes its secret files, its authority and /run/ramet.
  Result<> SetSandbox(const agent::Setup& setup, uint32_t generation);
  // Takes away one of the sandbox's variables, so that the image's shows.
  Result<> Unset(const std::string& name);

  // A path that may be relative to the working directory, as one that isn't.
  std::string Absolute(const std::string& path) const;

  // Fills in what `config` leaves out, and looks its user up.
  Result<SpawnSpec> Prepare(const agent::ProcessConfig& config) const;

  // Makes a command's output fit for an error. The agent isn't told which of a sandbox's variables
  // are secrets, so it replaces the values of all, and the lines of secret files, by their names.
  std::string Redact(std::string output) const;

 private:
  std::map<std::string, std::string> AllVariables() const;
  // For programs that were running before they were set.
  Result<> PublishVariables() const;
  Result<> WriteSecret(const agent::SecretFile& file, const User& owner) const;
  void AddRedaction(std::string_view value, const std::string& name);

  std::string root_;
  Trust trust_{root_};
  std::string user_;
  uid_t image_uid_ = 0;
  // The image's HOME, USER and LOGNAME, which aren't true of any other user.
  std::map<std::string, std::string> image_account_;
  std::string directory_ = "/";
  std::map<std::string, std::string> image_variables_;
  std::map<std::string, std::string> sandbox_variables_;
  // From each text to redact, to what replaces it.
  std::map<std::string, std::string> redactions_;
};

}  // namespace ramet::guest
