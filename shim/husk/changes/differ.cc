#include "shim/husk/changes/differ.h"

#include <sys/stat.h>

#include <filesystem>

#include "lib/base/frame.h"
#include "lib/paths/paths.h"
#include "shim/husk/base/shape.h"
#include "shim/store/confinement.h"

namespace ramet::husk {
namespace {

constexpr auto kDifferTimeout = std::chrono::hours(1);
constexpr auto kKeepaliveInterval = std::chrono::seconds(5);
constexpr size_t kMaxEventBytes = size_t{1} << 20;

// A Fresh volume is no part of what a fork inherits.
Result<> AddMounts(const Shape& shape, changes::Job& job) {
  job.add_mounts()->set_path("/");
  for (uint32_t disk = 1; const Shape::Volume& volume : shape.volumes()) {
    if (!volume.fresh()) {
      std::string path = TRY(paths::Clean(volume.mount_path()));
      changes::Job::Mount& mount = *job.add_mounts();
      mount.set_path(std::move(path));
      mount.set_disk(disk);
    }
    disk += CountDisks(volume);
  }
  return {};
}

bool HaveSameVolumes(const Shape& first, const Shape& second) {
  return std::ranges::equal(first.volumes(), second.volumes(), [](auto& one, auto& other) {
    return one.mount_path() == other.mount_path() && one.fresh() == other.fresh();
  });
}

Result<changes::Job> MakeJob(const changes::Query& query, const std::vector<Tree>& trees,
                             std::vector<int>& fds) {
  changes::Job job;
  *job.mutable_query() = query;
  const Shape& shape = trees.at(0).disks->metadata.shape();
  TRY(AddMounts(shape, job));
  for (const auto& [name, disks] : trees) {
    if (!HaveSameVolumes(shape, disks->metadata.shape())) {
      return Fail(trees[0].name, " and ", name, " have different volumes");
    }
    changes::Job::Tree& tree = *job.add_trees();
    tree.set_name(name);
    *tree.mutable_disks() = disks->state;
    for (snapshot::Layer& layer : *tree.mutable_disks()->mutable_layers()) {
      fds.push_back(disks->fds.at(layer.fd()).get());
      layer.set_fd(store::kFirstJobFd + fds.size() - 1);
    }
  }
  return job;
}

bool IsAllowed(const changes::Job& job, const agent::Step& step) {
  const std::string path = paths::Join(step.root(), step.path());
  if (std::ranges::count(job.mounts(), step.root(), &changes::Job::Mount::path) == 0 ||
      !paths::IsClean(path)) {
    return false;
  }
  const bool makes_directory = step.before().mode() == 0 && S_ISDIR(step.after().mode());
  const auto covers = [&](const std::string& chosen) {
    return paths::IsWithin(path, chosen) ||
           (makes_directory && !step.in_place() && paths::IsWithin(chosen, path));
  };
  return job.query().paths().empty() || std::ranges::any_of(job.query().paths(), covers);
}

// Takes the whole frames off the front of `pending`.
Result<> TakeEvents(const changes::Job& job, std::string& pending, const TakeEvent& take) {
  std::string_view rest = pending;
  while (rest.size() >= kFrameHeaderBytes) {
    const size_t size = FrameLength(rest);
    if (size > kMaxEventBytes) return Fail("ramet-diff has said too much at once");
    if (rest.size() < kFrameHeaderBytes + size) break;
    changes::Event event;
    if (!event.ParseFromArray(rest.data() + kFrameHeaderBytes, static_cast<int>(size))) {
      return Fail("ramet-diff has said something malformed");
    }
    TRY(CheckEvent(job, event));
    TRY(take(event));
    rest.remove_prefix(kFrameHeaderBytes + size);
  }
  pending.erase(0, pending.size() - rest.size());
  return {};
}

}  // namespace

Result<> CheckEvent(const changes::Job& job, const changes::Event& event) {
  const bool writes = job.query().has_merge() && !job.query().merge().dry_run();
  if (event.has_staged() || event.has_merged() || (event.has_piece() && !writes) ||
      (event.has_change() && !paths::IsClean(event.change().path())) ||
      (event.has_conflict() && !paths::IsClean(event.conflict().path())) ||
      (event.piece().has_step() && !IsAllowed(job, event.piece().step()))) {
    return Fail("ramet-diff has gone beyond what it was asked");
  }
  return {};
}

Result<> RunDiffer(const store::ImageOptions& options, const changes::Query& query,
                   const std::vector<Tree>& trees, const TakeEvent& take) {
  const std::string program =
      std::filesystem::path(options.unpacker).replace_filename("ramet-diff");
  store::Job jailed{.argv = {program}, .read_only = {program}, .timeout = kDifferTimeout};
  const changes::Job job = TRY(MakeJob(query, trees, jailed.fds));
  jailed.input = job.SerializeAsString();
  std::string pending;
  jailed.take = [&](std::string_view bytes) {
    return TakeEvents(job, pending.append(bytes), take);
  };
  jailed.check = [&, next = After(kKeepaliveInterval)]() mutable {
    if (Clock::now() < next) return Result<>();
    next = After(kKeepaliveInterval);
    return take({});
  };
  const Result<std::string> ran = store::RunConfined(options, jailed);
  if (ran) return {};
  Error error = ran.error();
  // Its own words name the side and the cause.
  if (error.code == store::kProgramFailed) error.message.erase(0, error.message.find(": ") + 2);
  return error;
}

}  // namespace ramet::husk
