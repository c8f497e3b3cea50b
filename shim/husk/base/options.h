#pragma once

#include <string>

#include "proto/husk.pb.h"
#include "shim/husk/network/networks.h"
#include "shim/store/image.h"

namespace ramet::husk {

// How a node is set up. main.cc describes each.
struct Options {
  std::string node_name;
  std::string state_directory = "/var/lib/ramet";
  std::string run_directory = "/run/ramet";
  std::string cgroup = "/sys/fs/cgroup/ramet";
  std::string vmm = "/usr/libexec/ramet/ramet-vmm";
  std::string kernel = "/usr/share/ramet/vmlinux";
  std::string initramfs = "/usr/share/ramet/initramfs.cpio";
  std::string kernel_args;
  uint32_t cpu_baseline = 0;
  bool skip_load_gate = false;
  uint32_t first_vmm_uid = 1'900'000'000;
  size_t dormant_vmms = 16;
  uint64_t reserved_memory_bytes = uint64_t{512} << 20;
  double overcommit = 8;
  uint64_t reserved_disk_bytes = 0;
  // What guests leave free beyond that, for suspensions.
  uint64_t disk_headroom_bytes = 0;
  double disk_overcommit = 64;
  RateLimits rate_limits;
  std::string tls_directory;
  store::ImageOptions images;
  NetworkOptions network;

  std::string uploads_directory() const { return state_directory + "/uploads"; }
  // With less free than this, guests that write wait.
  uint64_t disk_floor_bytes() const { return reserved_disk_bytes + disk_headroom_bytes; }
  // What the node takes on stops a little sooner, so that it stalls no guest.
  uint64_t store_floor_bytes() const { return disk_floor_bytes() + disk_headroom_bytes / 4; }
};

}  // namespace ramet::husk
