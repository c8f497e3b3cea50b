#include "shim/husk/node/node.h"

#include "lib/base/log.h"
#include "lib/base/retry.h"
#include "lib/control/shape.h"
#include "shim/husk/base/failure.h"

namespace ramet::husk {

Result<Node*> Node::Create(const Options& options, const Host& host) {
  Node* node = new Node(options, host);
  TRY(node->Recover());
  node->PublishTemplates();
  Capacity& capacity = node->deps_.capacity;
  capacity.SetProblem("it is booting a first guest, to check that it can", /*is_brief=*/true);
  node->self_test_ = Thread(std::bind_front(&Node::AwaitSelfTest, node));
  node->stall_watcher_ = Thread(std::bind_front(&Node::WatchStalls, node));
  capacity.Watch(
      {.unused_bytes =
           [node] { return node->branches_.UnusedBytes() + node->templates_.UnusedBytes(); },
       .evict = [node] { return node->branches_.Evict() || node->templates_.Evict(); }});
  return node;
}

void Node::AwaitSelfTest(const std::stop_token& stop) {
  const auto test = [&] {
    Result<Processor> passed = deps_.host.hypervisor.SelfTest();
    if (passed) deps_.capacity.SetProcessor(*passed);
    deps_.capacity.SetProblem(passed ? "" : Printable(passed.error().message, 1024));
    if (!passed) LogWarning("this node takes no sandboxes: ", passed.error().message);
    return passed;
  };
  if (RetryUntil(kNoDeadline, {std::chrono::minutes(1)}, test, stop)) {
    deps_.dormant.Keep(deps_.options.dormant_vmms);
  }
}

Result<std::map<std::string, VmRecord>> Node::ReadJournal(bool& some_corrupt) {
  std::map<std::string, VmRecord> records;
  for (const auto entries = TRY(deps_.vm_journal.ReadAll());
       const Journal::Entry& entry : entries) {
    VmRecord record;
    if (!record.ParseFromString(entry.bytes) || KeyOf(record.vm().ref()) != KeyOf(entry.ref)) {
      LogWarning(entry.path,
                 " is corrupt. Until it is removed, no husk ends a VM of unknown owner");
      some_corrupt = true;
      continue;
    }
    records[KeyOf(record.vm().ref())] = record;
  }
  return records;
}

Result<> Node::Recover() {
  RecoverRenewal();
  TRY(fork_points_.Recover());
  bool some_corrupt = false;
  std::map<std::string, VmRecord> records = TRY(ReadJournal(some_corrupt));
  std::set<std::string> vmms, disks, with_saved_state;
  for (const auto& [key, record] : records) {
    if (const std::string vmm = LiveVmmOf(record); !vmm.empty()) vmms.insert(vmm);
    disks.insert(record.disks_of());
    if (record.has_manifest()) with_saved_state.insert(key);
  }
  std::map<std::string, std::optional<VmRecord>> saved;
  for (const SavedRecord& record : deps_.store.Recover(with_saved_state)) {
    if (record.has_branch()) branches_.Adopt(record.branch());
    if (!record.has_vm()) continue;
    const std::string key = KeyOf(record.vm().vm().ref());
    saved[key] = record.vm();
    records.try_emplace(key, record.vm());
  }
  // Those that no guest takes go with this.
  const Lineage ancestors = TRY(AdoptCaptures());
  deps_.host.hypervisor.EndAllBut(vmms, /*spare_guests=*/some_corrupt);
  disks.insert(vmms.begin(), vmms.end());
  if (!some_corrupt) deps_.host.hypervisor.DropDisksBut(disks);
  for (const auto& [key, record] : records) {
    const auto guest = std::make_shared<Guest>(deps_, record);
    guests_[key] = guest;
    guest->Adopt(saved[key]);
    guest->UpdateFence();
  }
  LogInfo("found ", vmms.size(), " running VMs");
  return {};
}

Result<Lineage> Node::AdoptCaptures() {
  const std::vector<Keeper::Entry> entries = TRY(deps_.host.hypervisor.keeper().List());
  Lineage ancestors;
  for (const auto& [note, settled] : entries) {
    if (!note.ancestor().empty()) {
      ancestors.push_back(deps_.ancestors.Adopt(note));
      continue;
    }
    std::function<void()> fetch =
        note.for_branch() ? branches_.AdoptCapture(note) : fork_points_.Adopt(note);
    // Any that an operator may know of has settled, and must be in this husk's first listing.
    if (settled) {
      fetch();
    } else {
      Detach([fetch = std::move(fetch), busy = sessions_.Inherit(note.ref().id())] { fetch(); });
    }
  }
  return ancestors;
}

std::pair<LoadOrigin, Shape> Node::SourceOf(const StartRequest& request) {
  const Ref& ref = request.ref();
  if (request.has_image()) {
    return {[this, ref, image = request.image()] { return FromImage(ref, image); },
            request.image().shape()};
  }
  if (request.has_branch()) {
    const Result<Shape> shape = branches_.ShapeOf(WithId(ref, request.branch().id()));
    const auto load = [load_branch = branches_.Loader(ref, request.branch()),
                       same_machine = request.has_failover()] {
      Result<Origin> origin = load_branch();
      if (origin) origin->same_machine = same_machine;
      return origin;
    };
    return {load, shape ? *shape : Shape()};
  }
  // Found now, so that a release that follows this call can't take it away.
  const Result<SnapshotRef> snapshot = fork_points_.Find(WithId(ref, request.fork_point()));
  return {[snapshot]() -> Result<Origin> { return Origin{.snapshot = TRY(snapshot)}; },
          snapshot ? (*snapshot)->metadata.shape() : Shape()};
}

Result<Vm> Node::Start(const StartRequest& request) {
  const auto [load_source, source_shape] = SourceOf(request);
  const Shape shape = Grown(source_shape, request.size());
  const auto load_origin = [this, load = load_source, ref = request.ref(),
                            size = request.size()]() -> Result<Origin> {
    Origin origin = TRY(load());
    origin.size = size;
    const auto source = Find(WithId(ref, origin.snapshot->state.instant().source()));
    if (source) origin.lineage = source->lineage();
    return origin;
  };
  const std::scoped_lock admitting(admitting_);
  if (const std::shared_ptr<Guest> known = Find(request.ref())) return known->record().vm();

  VmRecord record;
  *record.mutable_vm()->mutable_ref() = request.ref();
  *record.mutable_vm()->mutable_shape() = shape;
  record.mutable_vm()->set_holds_secrets(request.gives_secrets());
  record.mutable_vm()->set_restart_policy(request.setup().restart_policy());
  if (request.has_failover()) *record.mutable_vm()->mutable_failover() = request.failover();
  if (request.fence_after_ms() > 0) {
    record.mutable_vm()->mutable_fence()->set_state(Fence::UNCONFIRMED);
    record.mutable_vm()->mutable_fence()->set_after_ms(request.fence_after_ms());
  }
  record.set_name(request.setup().name());
  if (request.has_rate_limits()) *record.mutable_rate_limits() = request.rate_limits();
  if (request.has_egress()) *record.mutable_egress() = request.egress();
  record.set_inherits_headers(request.inherits_headers());
  const auto guest = std::make_shared<Guest>(deps_, std::move(record));

  // A member's workload runs already, so it is too late for what must come before that.
  const agent::Setup& setup = request.setup();
  const bool may_claim = !request.pool().empty() && setup.hooks().empty() &&
                         !setup.signal_on_fork() && setup.identity() != agent::PRESERVE;
  const auto reserve = [&] { return deps_.capacity.Reserve(deps_.capacity.ShareOf(shape)); };
  Capacity::Reservation reservation;
  if (IsLarger(shape, source_shape)) reservation = TRY(reserve());
  const std::shared_ptr<Guest> member =
      may_claim ? pools_.Take(WithId(request.ref(), request.pool()), request.branch().id())
                : nullptr;
  if (!member && !reservation) reservation = TRY(reserve());

  const std::scoped_lock lock(mutex_);
  guests_[KeyOf(request.ref())] = guest;
  if (member) {
    guest->Claim(*member, setup, request.size(), std::move(reservation));
  } else {
    guest->Start(load_origin, setup, std::move(reservation));
  }
  return guest->record().vm();
}

Result<> Node::Suspend(Guest& guest, const SuspendRequest& request) {
  if (guest.Alive()) branches_.Delete(request.ref());
  return guest.Suspend(request);
}

Result<> Node::Fetch(const FetchVmRequest& request) {
  const Ref& ref = request.ref();
  if (const std::scoped_lock admitting(admitting_);
      Find(ref) || !fetching_.insert(KeyOf(ref)).second) {
    return Fail("this node has the VM already, or is fetching it");
  }
  branches_.Delete(ref);
  const auto fetch = [&]() -> Result<VmRecord> {
    Transfers& transfers = deps_.host.transfers;
    SavedRecord saved;
    VmRecord& record = *saved.mutable_vm() = TRY(transfers.FetchRecord(ref, request.peer()));
    TRY(transfers.Fetch(ref, request.peer(), [](auto...) {}));
    TRY(Classify(deps_.host.snapshots.CheckLoadable(ref, request.peer().manifest(), request.keys()),
                 Failure::INTERNAL));
    Vm& vm = *record.mutable_vm();
    *vm.mutable_ref() = ref;
    *vm.mutable_manifest() = *record.mutable_manifest() = request.peer().manifest();
    vm.set_state(Vm::SUSPENDED);
    vm.clear_departing();
    vm.clear_ports();
    TRY(deps_.store.Put(ref, saved));
    return record;
  };
  const Result<VmRecord> record = Classify(fetch(), Failure::SAVE_FAILED);
  if (!record) deps_.store.Remove(ref);

  const std::scoped_lock admitting(admitting_);
  const std::scoped_lock lock(mutex_);
  fetching_.erase(KeyOf(ref));
  const auto guest = std::make_shared<Guest>(deps_, TRY(record));
  guests_[KeyOf(ref)] = guest;
  guest->Adopt(*record);
  return {};
}

Result<VmRecord> Node::DepartingRecord(const Ref& ref, const std::string& digest) {
  const std::shared_ptr<Guest> guest = Find(ref);
  VmRecord record = guest ? guest->record() : VmRecord();
  if (record.vm().departing() && record.manifest().digest() == digest) return record;
  return Error{"no such VM is leaving this node", ENOENT};
}

Result<> Node::MakeBranch(const MakeBranchRequest& request) {
  const std::shared_ptr<Guest> source = Find(WithId(request.ref(), request.capture().source()));
  return branches_.Make(
      request, source.get(),
      request.has_fork_point() ? fork_points_.Find(request.ref()) : SnapshotRef());
}

Result<Origin> Node::FromImage(const Ref& ref, const ImageSource& source) {
  const Result<Template> made = templates_.Get(ref.ns(), source, [&](const std::string& text) {
    if (const std::shared_ptr<Guest> guest = Find(ref)) guest->SetPullProgress(text);
  });
  PublishTemplates();
  const Template found = TRY(made);
  Origin origin{.snapshot = found.snapshot, .command = found.image->command, .keep_loaded = true};
  if (!source.command().empty())
    origin.command = {source.command().begin(), source.command().end()};
  return origin;
}

std::shared_ptr<Guest> Node::Find(const Ref& ref) {
  const std::scoped_lock lock(mutex_);
  const auto it = guests_.find(KeyOf(ref));
  return it == guests_.end() ? nullptr : it->second;
}

std::vector<std::shared_ptr<Guest>> Node::ListGuests() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Guest>> guests;
  for (const auto& [key, guest] : guests_) guests.push_back(guest);
  return guests;
}

void Node::Delete(const Ref& ref) {
  const std::shared_ptr<Guest> guest = Find(ref);
  if (!guest) return;
  guest->Delete();
  const std::scoped_lock lock(mutex_);
  const auto it = guests_.find(KeyOf(ref));
  if (it != guests_.end() && it->second == guest) guests_.erase(it);
}

ForkPoint Node::Capture(const CaptureRequest& request) {
  return fork_points_.Capture(request, Find(WithId(request.ref(), request.source())).get());
}

void Node::DropTemplates(const std::string& ns) {
  templates_.Drop(ns);
  PublishTemplates();
}

void Node::PublishTemplates() {
  const std::scoped_lock lock(mutex_);
  deps_.broadcaster.SetTemplateNamespaces(templates_.Namespaces());
}

Result<> Node::Retire() {
  const std::scoped_lock admitting(admitting_);
  self_test_ = {};
  deps_.capacity.SetProblem("Ramet is being uninstalled");
  pools_.Close();
  std::unique_lock lock(mutex_);
  const auto guests = std::exchange(guests_, {});
  lock.unlock();
  for (const auto& [key, guest] : guests) guest->Delete();
  deps_.dormant.Close();
  TRY(deps_.host.hypervisor.Uninstall());
  // The state and run directories themselves stay, since they can be mount points.
  TRY(deps_.host.snapshots.Uninstall());
  TRY(deps_.host.files.Remove(deps_.options.images.scratch_directory));
  TRY(deps_.host.files.Remove(deps_.options.images.cache_directory));
  TRY(deps_.host.files.Remove(deps_.options.uploads_directory()));
  TRY(deps_.host.files.Remove(RenewalPath()));
  TRY(deps_.vm_journal.RemoveAll());
  TRY(fork_points_.RemoveJournal());
  LogInfo("removed all of Ramet's from this node");
  return {};
}

}  // namespace ramet::husk
