// The virtio-mmio transport, and what it asks of a device.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "shim/vmm/devices/virtqueue.h"

namespace ramet::vmm {

struct DeviceInfo {
  uint32_t id = 0;
  uint64_t features = 0;
  std::vector<uint16_t> queue_sizes;
  std::string config;
};

// A device finishes each request before it returns, or leaves it in its queue, so a machine whose
// transports are locked has nothing in flight. It is only ever called with its transport locked.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo Info() const = 0;
  // Those of its features that the driver has taken, before the first Process and after a restore.
  virtual void SetFeatures(uint64_t /*features*/) {}
  // Does all that can be done now. An error means that the driver broke the rules, and stops the
  // device until the driver resets it.
  virtual Result<> Process(std::span<Virtqueue> queues) = 0;
  // Becomes readable, edge-triggered, when the host's side has work for Process; or -1.
  virtual int wake_fd() const { return -1; }
  // Before each Process that isn't on the driver's notice, so those needn't ask the host.
  virtual void PollHost() {}

  virtual void Reset() {}
  virtual void Save(snapshot::Virtio& /*state*/) const {}
  virtual void Restore(const snapshot::Virtio& /*state*/) {}
};

// Calls `handle` for each waiting request, and completes it with the count of bytes written that
// `handle` returns. If that is Deferred(), the request and those behind it stay in the queue, and
// the guest may not notify of them again.
Result<> Drain(Virtqueue& queue, const std::function<Result<uint32_t>(const Chain&)>& handle);
inline Error Deferred() { return {.code = EAGAIN}; }

// Thread-safe.
class VirtioMmio {
 public:
  VirtioMmio(std::unique_ptr<Device> device, const GuestView& memory,
             std::function<void()> interrupt);

  int wake_fd() const { return device_->wake_fd(); }

  void Access(uint64_t offset, std::span<uint8_t> data, bool write);
  // Runs `change`, if any, with the device to itself, and then has the device process its queues.
  void Kick(const std::function<void()>& change = {});

  // Runs `change`, if any, likewise, and tells the driver if the configuration is now another.
  void Reconfigure(const std::function<void()>& change = {});
  // After the machine has grown.
  void SetMemory(const GuestView& memory);

  // The device stays still, and out of guest memory, as long as the lock is held.
  std::unique_lock<std::mutex> Hold() { return std::unique_lock(mutex_); }
  // Only while it is held.
  snapshot::Virtio Save() const;
  Result<> Restore(const snapshot::Virtio& state);

 private:
  uint32_t Read(uint64_t offset);
  Result<> Write(uint64_t offset, uint32_t value);
  Result<> WriteQueue(uint64_t offset, uint32_t value);
  void ShareFeatures();
  void Process();
  void Break(const Error& error);
  bool event_index() const;

  const std::unique_ptr<Device> device_;
  const std::function<void()> interrupt_;
  std::mutex mutex_;  // Guards the device and the rest.
  DeviceInfo info_;
  snapshot::Virtio registers_;
  std::vector<Virtqueue> queues_;
};

}  // namespace ramet::vmm
