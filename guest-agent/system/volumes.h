// The guest's disks.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "guest-agent/base/users.h"
#include "proto/agent.pb.h"

namespace ramet::guest {

// The device of each disk, by its number.
using Disks = std::map<uint32_t, std::string>;
Result<Disks> FindDisks();

class Volumes {
 public:
  // Mounts each volume, and if they are `empty` gives it to `owner`. None may be inside another.
  Result<> MountAll(const agent::Boot& request, const Disks& disks, const User& owner, bool empty);
  // Puts first, in each volume of that same request, the disk that is in use now.
  void NoteOrder(agent::Boot& request) const;

  // "/", and then each volume's path.
  std::vector<std::string> Mounts() const;
  bool any_fresh() const;

  // Puts an empty file system, with the same owner and mode, in the place of each Fresh volume.
  // What is open on the old one keeps it, and its disk, until it is closed.
  Result<> ReplaceFresh();

 private:
  struct Volume {
    std::string path;
    bool fresh = false;
    // Its block devices. The first is the one that is mounted.
    std::vector<std::string> devices;
    std::vector<uint32_t> numbers;
    // The owner and mode of its top directory.
    uid_t uid = 0;
    gid_t gid = 0;
    mode_t mode = 0755;
  };

  static Result<> MountAsItIs(const Volume& volume);
  static Result<> MountEmpty(const Volume& volume);
  static Result<> EraseNextDisk(Volume& volume);

  std::vector<Volume> volumes_;
};

}  // namespace ramet::guest
