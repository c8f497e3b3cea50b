#include "shim/husk/node.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "lib/base/file.h"
#include "shim/husk/failure.h"
#include "shim/husk/log.h"

namespace ramet::husk {
namespace {

// Two husks would sweep away each other's VMMs.
Result<> Claim(const std::string& directory) {
  TRY(MakeDirectories(directory));
  Fd fd = TRY(Open(directory, O_RDONLY | O_DIRECTORY));
  if (fchmod(fd.get(), 0700) < 0) return Errno("protect ", directory);
  if (flock(fd.get(), LOCK_EX | LOCK_NB) < 0) return Fail("another husk is using ", directory);
  fd.Release();
  return {};
}

}  // namespace

Node::Node(Options options, std::unique_ptr<Networks> networks)
    : options_(std::move(options)),
      networks_(std::move(networks)),
      journal_(options_.run_directory + "/vms"),
      pool_(options_, *networks_),
      shelf_(options_),
      templates_(options_, pool_),
      fork_points_(commons()),
      branches_(commons()) {}

Result<Node*> Node::Create(const Options& options) {
  for (const std::string& file : {options.vmm, options.kernel, options.initramfs}) {
    TRY(Open(file, O_RDONLY));
  }
  TRY(Claim(options.run_directory));
  TRY(Claim(options.state_directory));
  std::error_code ignored;
  std::filesystem::remove_all(options.images.scratch_directory, ignored);
  TRY(MakeDirectories(options.images.scratch_directory));

  std::unique_ptr<Networks> networks = TRY(Networks::Create(options.network));
  Node* node = new Node(options, std::move(networks));
  TRY(node->Recover());
  node->pool_.Keep(options.dormant_vmms);
  return node;
}

Result<std::map<std::string, VmRecord>> Node::ReadRecords() {
  std::map<std::string, VmRecord> records;
  for (const auto all = TRY(journal_.ReadAll()); const std::string& bytes : all) {
    VmRecord record;
    if (!record.ParseFromString(bytes) || !record.vm().has_ref()) {
      LogWarning("passing over a corrupt record of a VM");
      continue;
    }
    // Only the shelf can say that a VM is suspended. Without its word, it was being resumed.
    if (record.vm().state() == Vm::SUSPENDED) record.mutable_vm()->set_state(Vm::STARTING);
    records[KeyOf(record.vm().ref())] = record;
  }
  for (const auto shelved = TRY(shelf_.Recover()); const ShelfRecord& record : shelved) {
    if (record.has_branch()) branches_.Adopt(record.branch());
    if (record.has_vm()) records[KeyOf(record.vm().vm().ref())] = record.vm();
  }
  return records;
}

Result<> Node::Recover() {
  TRY(fork_points_.Recover());
  const std::map<std::string, VmRecord> records = TRY(ReadRecords());
  std::set<std::string> running;
  for (const auto& [key, record] : records) {
    if (record.vm().state() == Vm::RUNNING) running.insert(record.vmm());
  }
  VmmProcess::Sweep(options_, running);
  for (const auto& [key, record] : records) {
    const auto guest = std::make_shared<Guest>(commons(), journal_, record);
    guests_[key] = guest;
    guest->Adopt(*networks_);
  }
  LogInfo("found ", running.size(), " running VMs");
  return {};
}

Vm Node::Start(const StartRequest& request) {
  FindOrigin find_origin;
  if (request.has_image()) {
    find_origin = [this, ns = request.ref().ns(), image = request.image()] {
      return FromImage(ns, image);
    };
  } else if (request.has_branch()) {
    find_origin = branches_.Find(request.ref(), request.branch());
  } else {
    // Found now, so that a release that follows this call can't take it away.
    const Ref ref = Beside(request.ref(), request.fork_point());
    find_origin = [snapshot = fork_points_.Find(ref)]() -> Result<Origin> {
      return Origin{.snapshot = TRY(snapshot)};
    };
  }

  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Guest>& guest = guests_[KeyOf(request.ref())];
  if (!guest) {
    VmRecord record;
    *record.mutable_vm()->mutable_ref() = request.ref();
    record.mutable_vm()->set_holds_secrets(request.gives_secrets());
    record.set_name(request.setup().name());
    if (request.has_egress()) *record.mutable_egress() = request.egress();
    guest = std::make_shared<Guest>(commons(), journal_, std::move(record));
    guest->Start(std::move(find_origin), request.setup());
  }
  return guest->record().vm();
}

Result<Origin> Node::FromImage(const std::string& ns, const ImageSource& source) {
  const Template found = TRY(templates_.Get(ns, source));
  PublishTemplates();
  if (source.command().empty()) return Origin{found.snapshot, found.image->command};
  return Origin{found.snapshot, {source.command().begin(), source.command().end()}};
}

std::shared_ptr<Guest> Node::Find(const Ref& ref) {
  const std::scoped_lock lock(mutex_);
  const auto it = guests_.find(KeyOf(ref));
  return it == guests_.end() ? nullptr : it->second;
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
  return fork_points_.Capture(request, Find(Beside(request.ref(), request.source())).get());
}

void Node::DropTemplates(const std::string& ns) {
  templates_.Drop(ns);
  PublishTemplates();
}

void Node::PublishTemplates() {
  const std::scoped_lock lock(mutex_);
  std::set<std::string> namespaces;
  for (const auto& [ns, snapshot] : templates_.List()) namespaces.insert(ns);
  feed_.SetTemplateNamespaces(std::move(namespaces));
}

Bill Node::Meter() {
  std::unique_lock lock(mutex_);
  const auto guests = guests_;
  lock.unlock();

  std::vector<Holder> holders;
  for (const auto& [key, guest] : guests) {
    const Result<vmm::Usage> usage = guest->Inspect();
    if (!usage) continue;
    const VmRecord record = guest->record();
    Holder holder{
        record.vm().ref().ns(), record.name(), usage->private_bytes(), {}, usage->disk_bytes()};
    for (const auto& layer : usage->layers())
      holder.layers.push_back({layer.inode(), layer.bytes()});
    holders.push_back(std::move(holder));
  }
  for (const auto& list : {fork_points_.List(), branches_.ListLoaded()}) {
    for (const SnapshotRef& each : list) holders.push_back({.layers = each->MemoryLayers()});
  }
  for (const auto& [ns, snapshot] : templates_.List()) {
    holders.push_back({.layers = snapshot->MemoryLayers()});
  }
  Bill bill = husk::Meter(holders);
  bill.dormant_vmms = pool_.size();
  return bill;
}

}  // namespace ramet::husk
