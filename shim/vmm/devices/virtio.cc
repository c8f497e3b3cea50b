#include "shim/vmm/devices/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "shim/vmm/log.h"

// Section 4.2 of the virtio specification, version 1.2.
namespace ramet::vmm {
namespace {

constexpr uint64_t kEventIndex = uint64_t{1} << 29;
constexpr uint64_t kCommonFeatures = kEventIndex | uint64_t{1} << VIRTIO_F_VERSION_1;
constexpr uint32_t kMagic = 0x74726976;
// So that a guest that keeps a queue full from another vCPU can't keep the device locked.
constexpr int kMaxRequestsPerDrain = 65536;

uint64_t WithHalf(uint64_t whole, bool high, uint64_t half) {
  return high ? (whole & UINT32_MAX) | half << 32 : (whole & ~uint64_t{UINT32_MAX}) | half;
}

}  // namespace

Result<> Drain(Virtqueue& queue, const std::function<Result<uint32_t>(const Chain&)>& handle) {
  // The guest hears of completions only afterwards, so an honest one runs out of buffers.
  for (int i = 0; i < kMaxRequestsPerDrain; ++i) {
    const Chain* chain = TRY(queue.Peek());
    if (chain == nullptr) return {};
    const Result<uint32_t> written = handle(*chain);
    if (!written && written.error().code == Deferred().code) return {};
    queue.Complete(TRY(written));
  }
  return Fail("a queue never runs dry");
}

VirtioMmio::VirtioMmio(std::unique_ptr<Device> device, const GuestView& memory,
                       std::function<void()> interrupt)
    : device_(std::move(device)), interrupt_(std::move(interrupt)), info_(device_->Info()) {
  for (const uint16_t size : info_.queue_sizes) queues_.emplace_back(memory, size);
}

bool VirtioMmio::event_index() const { return (registers_.driver_features() & kEventIndex) != 0; }

void VirtioMmio::Access(uint64_t offset, std::span<uint8_t> data, bool write) {
  const std::scoped_lock lock(mutex_);
  if (!write) std::ranges::fill(data, 0);
  uint32_t value = 0;
  if (offset >= VIRTIO_MMIO_CONFIG) {
    offset -= VIRTIO_MMIO_CONFIG;
    if (write || offset >= info_.config.size()) return;
    info_.config.copy(reinterpret_cast<char*>(data.data()), data.size(), offset);
  } else if (data.size() == sizeof value && write) {
    std::memcpy(&value, data.data(), sizeof value);
    if (const Result<> result = Write(offset, value); !result) Break(result.error());
  } else if (data.size() == sizeof value) {
    value = Read(offset);
    std::memcpy(data.data(), &value, sizeof value);
  }
}

uint32_t VirtioMmio::Read(uint64_t offset) {
  const bool has_queue = registers_.queue_select() < queues_.size();
  switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
      return kMagic;
    case VIRTIO_MMIO_VERSION:
      return 2;
    case VIRTIO_MMIO_DEVICE_ID:
      return info_.id;
    case VIRTIO_MMIO_DEVICE_FEATURES:
      if (registers_.device_features_select() > 1) return 0;
      return (info_.features | kCommonFeatures) >> (32 * registers_.device_features_select());
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
      return has_queue ? queues_[registers_.queue_select()].max_size() : 0;
    case VIRTIO_MMIO_QUEUE_READY:
      return has_queue && queues_[registers_.queue_select()].state().ready() ? 1 : 0;
    case VIRTIO_MMIO_INTERRUPT_STATUS:
      return registers_.interrupt_status();
    case VIRTIO_MMIO_STATUS:
      return registers_.status();
    default:
      return 0;
  }
}

Result<> VirtioMmio::Write(uint64_t offset, uint32_t value) {
  switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
      registers_.set_device_features_select(value);
      return {};
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
      registers_.set_driver_features_select(value);
      return {};
    case VIRTIO_MMIO_DRIVER_FEATURES:
      if (const uint32_t half = registers_.driver_features_select(); half <= 1) {
        registers_.set_driver_features(WithHalf(registers_.driver_features(), half == 1, value));
      }
      return {};
    case VIRTIO_MMIO_QUEUE_SEL:
      registers_.set_queue_select(value);
      return {};
    case VIRTIO_MMIO_INTERRUPT_ACK:
      registers_.set_interrupt_status(registers_.interrupt_status() & ~value);
      return {};
    case VIRTIO_MMIO_STATUS:
      if (value == 0) {
        registers_.Clear();
        for (Virtqueue& queue : queues_) TRY(queue.Configure({}, false));
        device_->Reset();
      }
      registers_.set_status(value | (registers_.status() & VIRTIO_CONFIG_S_NEEDS_RESET));
      ShareFeatures();
      [[fallthrough]];
    case VIRTIO_MMIO_QUEUE_NOTIFY:
      Process();
      return {};
    default:
      return WriteQueue(offset, value);
  }
}

Result<> VirtioMmio::WriteQueue(uint64_t offset, uint32_t value) {
  if (registers_.queue_select() >= queues_.size()) return {};
  Virtqueue& queue = queues_[registers_.queue_select()];
  snapshot::Queue state = queue.state();
  const bool high = offset % 8 != 0;
  switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
      state.set_size(value);
      break;
    case VIRTIO_MMIO_QUEUE_READY:
      state.set_ready(value != 0);
      break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
      state.set_descriptors(WithHalf(state.descriptors(), high, value));
      break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
      state.set_available(WithHalf(state.available(), high, value));
      break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
      state.set_used(WithHalf(state.used(), high, value));
      break;
    default:
      return {};
  }
  return queue.Configure(state, event_index());
}

void VirtioMmio::ShareFeatures() {
  if ((registers_.status() & VIRTIO_CONFIG_S_DRIVER_OK) == 0) return;
  device_->SetFeatures(registers_.driver_features() & info_.features);
}

void VirtioMmio::Kick(const std::function<void()>& change) {
  const std::scoped_lock lock(mutex_);
  if (change) change();
  device_->PollHost();
  Process();
}

void VirtioMmio::SetMemory(const GuestView& memory) {
  const std::scoped_lock lock(mutex_);
  for (Virtqueue& queue : queues_) queue.SetMemory(memory);
}

void VirtioMmio::Reconfigure(const std::function<void()>& change) {
  const std::scoped_lock lock(mutex_);
  if (change) change();
  if (std::exchange(info_, device_->Info()).config == info_.config) return;
  registers_.set_interrupt_status(registers_.interrupt_status() | VIRTIO_MMIO_INT_CONFIG);
  interrupt_();
}

void VirtioMmio::Process() {
  constexpr uint32_t kRelevant = VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_NEEDS_RESET;
  if ((registers_.status() & kRelevant) != VIRTIO_CONFIG_S_DRIVER_OK) return;
  if (const Result<> result = device_->Process(queues_); !result) Break(result.error());
  bool interrupt = false;
  for (Virtqueue& queue : queues_) interrupt |= queue.Publish();
  if (!interrupt) return;
  registers_.set_interrupt_status(registers_.interrupt_status() | VIRTIO_MMIO_INT_VRING);
  interrupt_();
}

void VirtioMmio::Break(const Error& error) {
  Log(Cat("ramet-vmm: stopped virtio device ", info_.id, ": ", error.message, "\n"));
  registers_.set_status(registers_.status() | VIRTIO_CONFIG_S_NEEDS_RESET);
  registers_.set_interrupt_status(registers_.interrupt_status() | VIRTIO_MMIO_INT_CONFIG);
  interrupt_();
}

snapshot::Virtio VirtioMmio::Save() const {
  snapshot::Virtio state = registers_;
  for (const Virtqueue& queue : queues_) *state.add_queues() = queue.state();
  device_->Save(state);
  return state;
}

Result<> VirtioMmio::Restore(const snapshot::Virtio& state) {
  const std::scoped_lock lock(mutex_);
  // An earlier release offered fewer.
  if (std::cmp_greater(state.queues_size(), queues_.size())) {
    return Fail("virtio device ", info_.id, " was saved with ", state.queues_size(), " queues");
  }
  registers_ = state;
  registers_.clear_queues();
  registers_.clear_vsock();
  for (size_t i = 0; const snapshot::Queue& queue : state.queues())
    TRY(queues_[i++].Configure(queue, event_index()));
  ShareFeatures();
  device_->Restore(state);
  return {};
}

}  // namespace ramet::vmm
