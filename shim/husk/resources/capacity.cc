#include "shim/husk/resources/capacity.h"

#include "lib/base/thread.h"
#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"

namespace ramet::husk {
namespace {

constexpr auto kRefreshInterval = std::chrono::seconds(2);
constexpr auto kLongestBriefProblem = std::chrono::minutes(2);

Error Full(std::string_view what, int64_t wanted, int64_t room) {
  return Because(Failure::NO_CAPACITY,
                 Cat("it needs ", wanted >> 20, " MiB of ", what, ", and there is room for ",
                     std::max<int64_t>(room, 0) >> 20));
}

int64_t Overcommitted(uint64_t bytes, double ratio) {
  return static_cast<int64_t>(static_cast<double>(bytes) / ratio);
}

}  // namespace

void Capacity::Watch(Cache cache) {
  cache_ = std::move(cache);
  Refresh();
  watcher_ = Thread([this](const std::stop_token& stop) {
    while (Sleep(kRefreshInterval, stop)) Refresh();
  });
}

Capacity::Share Capacity::ShareOf(const Shape& shape) const {
  return {Overcommitted(shape.memory_bytes(), options_.overcommit),
          Overcommitted(DiskBytesOf(shape), options_.disk_overcommit)};
}

Capacity::Share Capacity::Free() const {
  return {host_.hypervisor.AvailableMemory() - static_cast<int64_t>(options_.reserved_memory_bytes),
          static_cast<int64_t>(host_.files.FreeBytes(options_.state_directory)) -
              static_cast<int64_t>(options_.store_floor_bytes())};
}

Result<Capacity::Reservation> Capacity::Reserve(Share share) {
  for (;;) {
    std::unique_lock lock(mutex_);
    problem_changed_.WaitUntil(lock, After(kLongestBriefProblem),
                               [&] { return !problem_is_brief_; });
    if (!room_.problem().empty()) return Because(Failure::NO_CAPACITY, room_.problem());
    const Share room = Publish();
    const bool disk_fits = share.disk == 0 || share.disk <= room.disk;
    if (share.memory <= room.memory && disk_fits) return MakeReservation(share);
    broadcaster_.AnnounceRoom();
    // Refresh has evicted already for a disk that is nearly full.
    if (!disk_fits) return Full("disk", share.disk, room.disk);
    const bool hopeless = share.memory > room_.bytes();
    lock.unlock();
    if (hopeless || !Evict()) return Full("memory", share.memory, room.memory);
  }
}

Result<Capacity::Reservation> Capacity::Reserve(uint64_t memory_bytes) {
  return Reserve(
      Share{.memory = static_cast<int64_t>(std::min<uint64_t>(memory_bytes, INT64_MAX))});
}

Result<Capacity::Reservation> Capacity::ReserveForBoot(const Shape& shape) {
  // About what a guest kernel touches as it boots, beside the 1/64 of memory that describes pages.
  constexpr uint64_t kBootBytes = uint64_t{128} << 20;
  return Reserve(kBootBytes + shape.memory_bytes() / 64);
}

Result<> Capacity::CheckFree(Share share) {
  while (share.memory > Free().memory) {
    if (!Evict()) return Full("memory", share.memory, Free().memory);
  }
  return {};
}

Capacity::Reservation Capacity::Grant(Share share) {
  const std::scoped_lock lock(mutex_);
  return MakeReservation(share);
}

Capacity::Reservation Capacity::MakeReservation(Share share) {
  reserved_.memory += share.memory;
  reserved_.disk += share.disk;
  room_.set_bytes(room_.bytes() - share.memory);
  room_.set_disk_bytes(room_.disk_bytes() - share.disk);
  broadcaster_.SetRoom(room_);
  return {this, [this, share](void*) {
            const std::scoped_lock ending(mutex_);
            reserved_.memory -= share.memory;
            reserved_.disk -= share.disk;
            Publish();
          }};
}

void Capacity::SetProblem(std::string problem, bool is_brief) {
  const std::scoped_lock lock(mutex_);
  room_.set_problem(std::move(problem));
  problem_is_brief_ = is_brief;
  problem_changed_.NotifyAll();
  Publish();
  broadcaster_.AnnounceRoom();
}

void Capacity::SetProcessor(Processor processor) {
  const std::scoped_lock lock(mutex_);
  *room_.mutable_processor() = std::move(processor);
}

NodeCapacity Capacity::room() {
  const std::scoped_lock lock(mutex_);
  return room_;
}

bool Capacity::IsShort() {
  const NodeCapacity now = room();
  return now.bytes() <= 0 || now.disk_bytes() <= 0;
}

int64_t Capacity::reserved_bytes() {
  const std::scoped_lock lock(mutex_);
  return reserved_.memory + reserved_.disk;
}

Capacity::Share Capacity::Publish() {
  const Share free = Free();
  const Share room{free.memory - reserved_.memory, free.disk - reserved_.disk};
  room_.set_bytes(room.memory + static_cast<int64_t>(evictable_));
  room_.set_overcommit(options_.overcommit);
  room_.set_disk_bytes(room.disk);
  room_.set_disk_overcommit(options_.disk_overcommit);
  broadcaster_.SetRoom(room_);
  return room;
}

bool Capacity::Evict() { return cache_.evict && cache_.evict(); }

// What the cache has on disk isn't counted as room, so it goes while there is still some to spare.
void Capacity::Refresh() {
  for (bool is_short = true; is_short;) {
    const uint64_t evictable = cache_.unused_bytes();
    std::unique_lock lock(mutex_);
    evictable_ = evictable;
    const Share room = Publish();
    broadcaster_.AnnounceRoom();
    lock.unlock();
    is_short =
        (room.memory < 0 || std::cmp_less(room.disk, options_.disk_headroom_bytes)) && Evict();
  }
}

}  // namespace ramet::husk
