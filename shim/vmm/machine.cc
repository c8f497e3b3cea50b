#include "shim/vmm/machine.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <numeric>

#include "shim/vmm/boot/pvh.h"
#include "shim/vmm/freeze.h"
#include "shim/vmm/log.h"

namespace ramet::vmm {
namespace {

using store::TakeFd;

constexpr auto kPauseTimeout = std::chrono::seconds(10);
constexpr auto kHintTimeout = std::chrono::seconds(2);
constexpr auto kCollapseTimeout = std::chrono::milliseconds(100);
// Enough for a guest to serve a request.
constexpr auto kTimeBetweenCollapses = std::chrono::microseconds(100);

// The process ends before its userfaultfd can close, so the guest never reads what is missing.
void DieOfTornMemory(const Error& error) {
  Log(Cat("ramet-vmm: guest memory is lost: ", error.message, "\n"));
  _exit(EXIT_FAILURE);
}

Result<std::vector<store::Top>> TakeTops(const google::protobuf::RepeatedPtrField<Top>& tops,
                                         std::vector<Fd>& fds) {
  std::vector<store::Top> taken;
  for (const Top& top : tops) {
    Fd write = TRY(TakeFd(fds, top.write_fd()));
    Fd read = TRY(TakeFd(fds, top.read_fd()));
    taken.push_back({std::move(write), std::move(read)});
  }
  return taken;
}

Result<> CheckAdditions(const std::vector<uint64_t>& steps, uint64_t total) {
  if (steps.size() > kMaxMemoryAdditions) {
    return Fail("its memory has grown ", kMaxMemoryAdditions,
                " times, and can again after a restart");
  }
  for (const uint64_t bytes : steps) {
    if (bytes % kMemoryBlockBytes != 0 || bytes >= total) {
      return Fail(bytes, " bytes of memory can't have been added");
    }
    total -= bytes;
  }
  return {};
}

Result<Mapping> MapWhole(const Fd& file) {
  return Mapping::OfFile(file.get(), lseek(file.get(), 0, SEEK_END), PROT_READ, MAP_PRIVATE);
}

}  // namespace

Machine::Machine(Vm vm, MemoryHost host, Board::Wire wire, Fd halted,
                 std::unique_ptr<Regulator> regulator, store::Escrow escrow)
    : vm_(std::move(vm)),
      host_(std::move(host)),
      wire_(std::move(wire)),
      halted_(std::move(halted)),
      regulator_(std::move(regulator)),
      escrow_(std::move(escrow)),
      processors_(vm_, *this) {}

Result<std::unique_ptr<Machine>> Machine::Create(Vm vm, MemoryHost host, Fd tap) {
  Board::Wire wire = TRY(Board::Wire::Create(vm, std::move(tap)));
  Fd halted = TRY(Own(eventfd(0, EFD_CLOEXEC), "make an eventfd"));
  std::unique_ptr<Regulator> regulator = TRY(Regulator::Create());
  store::Escrow escrow = TRY(store::Escrow::Create());
  std::unique_ptr<Machine> machine(new Machine(std::move(vm), std::move(host), std::move(wire),
                                               std::move(halted), std::move(regulator),
                                               std::move(escrow)));
  TRY(machine->processors_.Grow(1));
  return machine;
}

Result<std::vector<Range>> Machine::Assemble(const snapshot::Snapshot& snapshot,
                                             std::vector<store::Top> tops, std::vector<Fd>& fds) {
  if (!wire_.tap) return Fail("this VMM has been used");
  Board::Wire wire = std::move(wire_);
  const uint64_t size = snapshot.memory_bytes();
  if (size == 0 || size > kMaxMemoryBytes || size % kHugePageBytes != 0) {
    return Fail("a VM can't have ", size, " bytes of memory");
  }
  added_bytes_.assign(snapshot.added_memory_bytes().begin(), snapshot.added_memory_bytes().end());
  TRY(CheckAdditions(added_bytes_, size));
  if (std::cmp_not_equal(snapshot.disks_size(), tops.size())) return Fail("each disk needs a top");

  const auto layers = TRY(store::LayerReader::Create(snapshot, fds));
  for (size_t i = 0; const snapshot::Disk& disk : snapshot.disks()) {
    disks_.emplace_back(TRY(layers.Read(disk)), std::move(tops[i++]));
  }
  ExtentMap inherited = TRY(layers.Read(snapshot.memory(), size));
  memory_ = TRY(GuestMemory::Create(std::move(host_), size, inherited, DieOfTornMemory));
  store::Patch patch = TRY(layers.Read(snapshot.patch(), size));
  TRY(memory_->Apply(patch));
  const GuestView ram = view();
  TRY(vm_.AddMemory(0, ram.low()));
  TRY(vm_.AddMemory(kHoleEnd, ram.high()));
  TRY(vm_.AddMemory(ram.added_address(), ram.added()));
  DepositDisks();
  board_ = TRY(Board::Create(vm_, *memory_, ram, std::move(wire), disks_, *regulator_));
  return std::move(patch.ranges);
}

Result<> Machine::Boot(const vmm::Boot& request, std::vector<Fd>& fds) {
  TRY(Assemble(request.blank(), TRY(TakeTops(request.tops(), fds)), fds));
  const Mapping kernel = TRY(MapWhole(TRY(TakeFd(fds, request.kernel_fd()))).In("the kernel"));
  const Mapping initramfs =
      TRY(MapWhole(TRY(TakeFd(fds, request.initramfs_fd()))).In("the initramfs"));
  const BootImage image{.kernel = {kernel.data(), kernel.size()},
                        .initramfs = {initramfs.data(), initramfs.size()},
                        .command_line = request.command_line(),
                        .cpus = request.cpus()};
  TRY(processors_.Boot(request.cpus(), request.cpu_baseline(), TRY(LoadLinux(image, view()))));
  processors_.Resume();
  return {};
}

Result<int64_t> Machine::Restore(const vmm::Restore& request, std::vector<Fd>& fds) {
  // Memory first, since KVM writes to it; devices last, or their interrupts would be overwritten.
  const snapshot::Machine& state = request.snapshot().machine();
  const auto patched = TRY(Assemble(request.snapshot(), TRY(TakeTops(request.tops(), fds)), fds));
  TRY(processors_.Restore(state));
  TRY(vm_.Restore(state));
  const int64_t restored_at = UnixNanos();
  processors_.Prefault(view(), patched);
  TRY(board_->Restore(state));
  TRY(board_->NewGeneration());
  board_->ConnectToAgent(TRY(TakeFd(fds, request.connect().socket_fd())));
  processors_.Resume();
  return restored_at;
}

Result<> Machine::Capture(const vmm::Capture& request, std::vector<Fd>& fds, Reply& reply,
                          store::LayerWriter& layers, const std::function<bool()>& hold) {
  std::vector<store::Top> tops = TRY(TakeTops(request.tops(), fds));
  if (tops.size() != disks_.size()) return Fail("each disk needs a top");
  // Until the guest has been paused, the husk may simply ask again.
  reply.set_code(Reply::NOT_FROZEN);
  for (store::Disk& disk : disks_) TRY(disk.Compact(regulator_->disk_floor_bytes()));
  if (request.without_free_pages()) board_->DiscardFreePages(After(kHintTimeout));
  GuestMemory::Supplies supplies = TRY(memory_->PrepareFork());
  auto [near, far] = TRY(SocketPair(SOCK_STREAM));

  const std::scoped_lock control(control_);
  CollapseRemnants();
  const Regulator::Capturing capturing(*regulator_);
  board_->ServeDeferred();
  const auto start = Clock::now();
  Freezer freezer(std::move(near));
  board_->ConnectToAgent(std::move(far));
  TRY(ExplainStall(freezer.Freeze(std::chrono::milliseconds(request.freeze_timeout_ms()))));
  reply.mutable_captured()->set_freeze_us(MicrosSince(start));

  Result<> result = ExplainStall(Quiesce());
  if (result) {
    reply.set_code(Reply::OK);
    result = CaptureFrozen(supplies, std::move(tops), reply, layers);
  }
  const auto finish = [&] {
    if (result) result = supplies.staging.Flush();
    memory_->Resume();
    escrow_.Prune();
  };
  if (request.hold()) {
    finish();
    // The thaw that the freezer's end sends never reaches a guest that stays paused.
    if (result && !hold()) return {};
  }
  freezer.Thaw();
  processors_.Resume();
  reply.mutable_captured()->set_pause_us(MicrosSince(start));
  if (!request.hold()) finish();
  return result;
}

// One at a time, so that no pause is long.
void Machine::CollapseRemnants() {
  for (const Range& huge_page : memory_->FindRemnants()) {
    const bool collapsed = processors_.Pause(After(kCollapseTimeout)) && Collapse({&huge_page, 1});
    processors_.Resume();
    if (!collapsed) return;
    std::this_thread::sleep_for(kTimeBetweenCollapses);
  }
}

bool Machine::Collapse(std::span<const Range> huge_pages) {
  const Board::Hold hold = board_->HoldStill();
  bool collapsed = false;
  for (const Range& huge_page : huge_pages) {
    if (regulator_->MustWaitForMemory()) break;
    collapsed |= memory_->Collapse(huge_page);
  }
  return collapsed;
}

Result<> Machine::Quiesce() {
  TRY(processors_.Pause(After(kPauseTimeout)));
  board_->ServeDeferred();
  if (regulator_->stall() == DISK) return Fail("the guest has a write under way");
  return {};
}

Result<> Machine::ExplainStall(Result<> result) const {
  const Stall stall = regulator_->stall();
  if (stall == NO_STALL) return result;
  return std::move(result).In("the node's ", stall == DISK ? "disk" : "memory", " is full");
}

Result<> Machine::CaptureFrozen(GuestMemory::Supplies& supplies, std::vector<store::Top> tops,
                                Reply& reply, store::LayerWriter& layers) {
  Captured& captured = *reply.mutable_captured();
  snapshot::Snapshot& snapshot = *captured.mutable_snapshot();
  auto start = Clock::now();
  const Board::Hold hold = board_->HoldStill();
  board_->Save(hold, *snapshot.mutable_machine());
  TRY(processors_.Save(*snapshot.mutable_machine()));
  TRY(vm_.Save(*snapshot.mutable_machine()));
  reply.set_at_unix_ns(UnixNanos());
  captured.set_save_us(MicrosSince(start));

  start = Clock::now();
  const MemoryFork fork = TRY(memory_->Fork(supplies));
  ++captures_;
  captured.set_memory_us(MicrosSince(start));
  captured.set_bytes_copied_in_pause(fork.bytes_copied_in_pause);
  captured.set_bytes_copied_later(fork.bytes_copied_later);
  captured.set_background_copy(memory_->copies_in_background());
  snapshot.set_memory_bytes(memory_->bytes().size());
  snapshot.mutable_added_memory_bytes()->Add(added_bytes_.begin(), added_bytes_.end());
  *snapshot.mutable_memory() = layers.Add(fork.map);
  *snapshot.mutable_patch() = layers.Add(fork.patch);

  for (size_t i = 0; i < disks_.size(); ++i) {
    *snapshot.add_disks() = layers.Add(disks_[i].Fork(std::move(tops[i])));
  }
  DepositDisks();
  return {};
}

// A guest whose disks would die with it is better than none.
void Machine::DepositDisks() {
  if (const Result<> deposited = escrow_.Deposit(disks_); !deposited) {
    Log(Cat("ramet-vmm: the disks are not in escrow: ", deposited.error().message, "\n"));
  }
}

GuestView Machine::view() const {
  return GuestView(memory_->bytes(), std::reduce(added_bytes_.begin(), added_bytes_.end()));
}

Result<> Machine::Grow(const vmm::Grow& request) {
  const std::scoped_lock control(control_);
  if (const uint64_t size = memory_->bytes().size(); request.memory_bytes() > size) {
    std::vector<uint64_t> steps = added_bytes_;
    steps.push_back(request.memory_bytes() - size);
    TRY(CheckAdditions(steps, request.memory_bytes()));
    TRY(memory_->Grow(request.memory_bytes(), [&, address = view().AddressOf(size)](auto added) {
      return vm_.AddMemory(address, added);
    }));
    added_bytes_ = std::move(steps);
  }
  if (!disks_.empty()) disks_.front().Grow(request.disk_bytes());
  board_->AnnounceGrowth(view(), added_bytes_);
  return {};
}

Result<Usage> Machine::Inspect() const {
  const MemoryUsage memory = TRY(memory_->Usage());
  Usage usage;
  usage.set_private_bytes(memory.private_bytes);
  for (const auto& [inode, bytes] : memory.layers) {
    Usage::Layer& layer = *usage.add_layers();
    layer.set_inode(inode);
    layer.set_bytes(bytes);
  }
  for (const store::Disk& disk : disks_) usage.set_disk_bytes(usage.disk_bytes() + disk.TopBytes());
  return usage;
}

void Machine::Stop() {
  const std::scoped_lock control(control_);
  (void)processors_.Pause(Clock::now());
  if (memory_) memory_->AwaitCopies();
}

void Machine::Mmio(uint64_t address, std::span<uint8_t> data, bool write) {
  board_->Mmio(address, data, write);
}

void Machine::Port(uint16_t port, std::span<uint8_t> data, bool write) {
  constexpr uint8_t kSleepEnable = 0x20;
  if (port == kSleepPort && write && (data[0] & kSleepEnable) != 0) Halt("the guest powered off");
  board_->Port(port, data, write);
}

bool Machine::Tick() {
  thread_local FaultPacer pacer;
  if (!memory_) return false;
  memory_->AdviseHugePagesIfBusy();
  pacer.NoteForks(captures_);
  if (!pacer.IsDue()) return pacer.last().has_value();
  // A writer that has overwritten everything takes no more faults. So the pacer stays due through a
  // capture and its copy, and until the other vCPUs have stopped.
  const std::unique_lock control(control_, std::try_to_lock);
  if (!control || !memory_->IsComplete()) return false;
  if (const auto dense = memory_->FindDense(pacer.last()); dense && !dense->empty()) {
    processors_.RunAlone(
        [&] { pacer.Scanned(Collapse(*dense) ? std::optional(dense->back()) : std::nullopt); });
  } else {
    pacer.Scanned(std::nullopt);
  }
  return pacer.last().has_value();
}

void Machine::Halt(const std::string& reason) {
  Log(Cat("ramet-vmm: ", reason, "\n"));
  eventfd_write(halted_.get(), 1);
}

}  // namespace ramet::vmm
