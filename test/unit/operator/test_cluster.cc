#include "test/unit/operator/test_cluster.h"

#include <nlohmann/json.hpp>

#include "lib/base/log.h"
#include "test/unit/results.h"

namespace ramet::op {
namespace {

using namespace std::chrono_literals;

// Longer than any of the operator's polls that a change can be waiting on.
constexpr auto kSettleTime = 3s;
constexpr const char* kSystemNamespace = "ramet-system";

kube::Ref RefIn(const kube::Resource& resource, const std::string& name) {
  if (resource == kube::kPods && name.starts_with("ramet-"))
    return {resource, kSystemNamespace, name};
  const bool namespaced = resource != kube::kNodes && resource != kube::kNamespaces;
  return {resource, namespaced ? "default" : "", name};
}

std::string WithSource(std::string_view source, std::string_view fields) {
  return Cat(R"({"spec": {"source": )", source, fields.empty() ? "" : ", ", fields, "}}");
}

}  // namespace

// The API server as the operator reaches it: a call takes time, and can be refused or be its last.
class TestCluster::OperatorsApi final : public kube::Backend {
 public:
  explicit OperatorsApi(TestCluster& cluster) : cluster_(cluster) {}

  Result<kube::Json> Call(kube::Verb verb, const kube::Ref& ref, kube::Json body,
                          const std::stop_token& stop) override {
    if (verb != kube::Verb::kGet && ref.resource != kube::kLeases) cluster_.CountCall();
    const std::string_view part = ref.subresource;
    ++cluster_.requests_[Cat(ref.resource.plural, part.empty() ? "" : "/", part)];
    Sleep(1ms);
    const std::optional<Error>& refusal = cluster_.refusals_[ref.resource.plural];
    if (verb == kube::Verb::kCreate && refusal) return *refusal;
    if (verb != kube::Verb::kGet && ref.resource.api_version == kSandboxes.api_version)
      ++cluster_.writes_;
    Result<kube::Json> answer = cluster_.server_->Call(verb, ref, std::move(body), stop);
    if (verb == kube::Verb::kGet && ref.resource == kSandboxes)
      Sleep(std::exchange(cluster_.read_delay_, {}));
    return answer;
  }
  Result<std::string> List(const kube::Selector& selector, const kube::ListVisitor& visit,
                           const std::stop_token& stop) override {
    return cluster_.server_->List(selector, visit, stop);
  }
  Result<> Watch(const kube::Selector& selector, const std::string& version,
                 const kube::WatchVisitor& visit, const std::stop_token& stop) override {
    return cluster_.server_->Watch(selector, version, visit, stop);
  }

 private:
  TestCluster& cluster_;
};

TestCluster::TestCluster(uint64_t seed) : scheduler_(seed + GTEST_FLAG_GET(random_seed)) {
  warnings().clear();
  log_sink = [](LogLevel level, std::string_view line) {
    if (level == LogLevel::kWarning) warnings().emplace_back(line);
  };
  Detach([this] { server_->CollectGarbage({}); });
  Create(kube::kNamespaces, "default", "{}");
  RestartOperator();
  AddNode();
}

std::vector<std::string>& TestCluster::warnings() {
  static std::vector<std::string> lines;
  return lines;
}

void TestCluster::RestartOperator() {
  if (operator_ != nullptr) operator_->killed = true;
  calls_until_kill_ = 0;
  operator_ = &scheduler_.NewProcess("operator");
  scheduler_.Spawn(*operator_, [this] {
    Options options{.identity = "operator", .workers = 4};
    options.sentinels.image.name = "sleep";
    options.husk_scheduling =
        R"({"nodeSelector": {"kvm": "true"}, "tolerations": [{"key": "kvm", "operator": "Exists"}]})";
    const Dialer dialer = [this](const std::string&, const std::string& address) {
      return HuskConnection{husks_.at(address), husks_.at(address)->guests};
    };
    // It lasts as long as its process, whose threads are never unwound.
    auto* controller =
        new Controller(kube::Client(std::make_shared<OperatorsApi>(*this)), options, dialer);
    EXPECT_TRUE(controller->Start(ramet::After(10s)));
  });
  Sleep(kSettleTime);
}

void TestCluster::CountCall() {
  if (--calls_until_kill_ != 0) return;
  operator_->killed = true;
  scheduler_.Yield();
}

void TestCluster::Skip(Clock::duration duration) {
  operator_->frozen_until = Clock::now() + duration;
  Sleep(duration + 2 * kSettleTime);
}

void TestCluster::RefuseCreation(const kube::Resource& resource, std::optional<Error> error) {
  refusals_[resource.plural] = std::move(error);
}

FakeHusk& TestCluster::AddNode() {
  const size_t number = husks_.size() + 1;
  const kube::HuskLease lease{.node_name = Cat("node-", number),
                              .address = Cat("10.0.0.", number, ":9443"),
                              .memory_bytes = uint64_t{16} << 30};
  FakeHusk& husk = *(husks_[lease.address] = std::make_shared<FakeHusk>(scheduler_, husks_));
  husk.on_call = [this] { CountCall(); };
  Must(client_.Create(kube::kLeases, kSystemNamespace, kube::EncodeHuskLease(lease)));
  Create(kube::kNodes, lease.node_name, "{}");
  return husk;
}

void TestCluster::RenewLease(int node) {
  const kube::Ref lease{kube::kLeases, kSystemNamespace, kube::HuskLeaseName(Cat("node-", node))};
  Must(client_.Patch(lease, {{"spec", {{"renewTime", kube::FormatMicroTime(WallClock::now())}}}}));
}

void TestCluster::Drain(int node) {
  const std::string name = Cat("node-", node);
  Patch(kube::kNodes, name, R"({"spec": {"unschedulable": true}})");
  for (const sim::ObjectPtr& pod : server_->All(kube::kPods)) {
    if (kube::StringAt(*pod, {"spec", "nodeName"}) != name) continue;
    Must(server_->Evict(kSystemNamespace, kube::StringAt(*pod, {"metadata", "name"})));
  }
  Sleep(3 * kSettleTime);
}

void TestCluster::Create(const kube::Resource& resource, const std::string& name,
                         std::string_view object) {
  kube::Json json = Must(kube::ParseJson(object));
  json["apiVersion"] = resource.api_version;
  json["metadata"]["name"] = name;
  Must(client_.Create(resource, RefIn(resource, name).ns, json));
  Sleep(kSettleTime);
}

void TestCluster::FromImage(const std::string& name, std::string_view fields) {
  Create(kSandboxes, name, WithSource(R"({"image": "busybox"})", fields));
}

void TestCluster::From(const char* kind, const std::string& source, const std::string& name,
                       std::string_view fields) {
  Create(kSandboxes, name,
         WithSource(Cat(R"({"from)", kind, R"(": {"name": ")", source, R"("}})"), fields));
}

void TestCluster::BranchOf(const std::string& source, const std::string& name,
                           std::string_view fields) {
  Create(kBranches, name,
         WithSource(Cat(R"({"fromSandbox": {"name": ")", source, R"("}})"), fields));
}

void TestCluster::HolderOfSecrets(const std::string& name) {
  Create(kube::kSecrets, "secret", R"({"stringData": {"key": "value"}})");
  FromImage(
      name,
      R"("env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "secret", "key": "key"}}}])");
}

void TestCluster::PoolOf(int replicas, const std::string& name) {
  Create(kPools, name,
         Cat(R"({"spec": {"template": {"image": "busybox"}, "replicas": )", replicas, "}}"));
}

void TestCluster::Patch(const kube::Resource& resource, const std::string& name,
                        std::string_view patch) {
  Must(client_.Patch(RefIn(resource, name), Must(kube::ParseJson(patch))));
  Sleep(kSettleTime);
}

void TestCluster::SetStatus(const kube::Resource& resource, const std::string& name,
                            std::string_view status) {
  kube::Ref ref = RefIn(resource, name);
  ref.subresource = "status";
  Must(client_.Patch(ref, {{"status", Must(kube::ParseJson(status))}}));
  Sleep(kSettleTime);
}

void TestCluster::Edit(const std::string& name, std::string_view fields) {
  Patch(ResourceOf(name), name, Cat(R"({"spec": {)", fields, "}}"));
}

void TestCluster::Annotate(const kube::Resource& resource, const std::string& name,
                           const std::string& key, const std::string& value) {
  kube::Json patch;
  patch["metadata"]["annotations"][key] = value.empty() ? kube::Json() : kube::Json(value);
  Patch(resource, name, patch.dump());
}

void TestCluster::Delete(const kube::Resource& resource, const std::string& name,
                         const char* propagation) {
  Must(client_.Delete(RefIn(resource, name), {.propagation = propagation}));
  Sleep(kSettleTime);
}

kube::Resource TestCluster::ResourceOf(const std::string& name) const {
  for (const kube::Resource& resource : {kBuilds, kPools, kBranches}) {
    if (server_->Find(RefIn(resource, name))) return resource;
  }
  return kSandboxes;
}

std::string TestCluster::State(const std::string& name) const {
  const sim::ObjectPtr object = server_->Find(RefIn(ResourceOf(name), name));
  if (!object) return "Gone";
  // Every kind has its conditions in the same place.
  const Status status = Sandbox(*object).status;
  const std::string phase = kube::StringAt(*object, {"status", "phase"});
  return Cat(phase, phase.empty() ? "" : " ", ReadyReason(status),
             IsTrue(status, "Stalled") ? " Stalled" : "",
             IsTrue(status, "Rejected") ? " Rejected" : "");
}

std::string TestCluster::Message(const std::string& name) const {
  const sim::ObjectPtr object = server_->Find(RefIn(ResourceOf(name), name));
  const Status status = object ? Sandbox(*object).status : Status();
  const Condition* ready = FindCondition(status, "Ready");
  return ready == nullptr ? "" : ready->message;
}

std::string TestCluster::ConditionOf(const std::string& name, std::string_view type) const {
  const Status status = Sandbox(*server_->Find(RefIn(ResourceOf(name), name))).status;
  const Condition* found = FindCondition(status, type);
  return found == nullptr ? "" : Cat(found->status, " ", found->reason, ": ", found->message);
}

std::string TestCluster::Field(const kube::Resource& resource, const std::string& name,
                               const char* pointer) const {
  const sim::ObjectPtr object = server_->Find(RefIn(resource, name));
  const kube::Json::json_pointer path(pointer);
  const kube::Json value = object && object->contains(path) ? object->at(path) : kube::Json();
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::vector<std::string> TestCluster::Names(const kube::Resource& resource) const {
  std::vector<std::string> names;
  for (const sim::ObjectPtr& object : server_->All(resource))
    names.push_back(kube::StringAt(*object, {"metadata", "name"}));
  return names;
}

std::vector<std::string> TestCluster::ChildrenOf(const std::string& group) const {
  std::vector<std::string> names = Names(kSandboxes);
  std::erase_if(names, [&](const std::string& name) {
    return Field(name, "/metadata/labels/ramet.dev~1group") != group;
  });
  return names;
}

std::vector<std::string> TestCluster::EventsOf(const std::string& name) const {
  std::vector<std::string> reasons;
  for (const sim::ObjectPtr& event : server_->All(kube::kEvents)) {
    if (kube::StringAt(*event, {"regarding", "name"}) == name)
      reasons.push_back(kube::StringAt(*event, {"reason"}));
  }
  return reasons;
}

int TestCluster::CountVms(husk::Vm::State state) const {
  int count = 0;
  for (const auto& [address, husk] : husks_) {
    for (const auto& [id, vm] : husk->vms) count += vm.state() == state ? 1 : 0;
  }
  return count;
}

TEST_P(Reconciler, Settles) {
  TestCluster cluster;
  GetParam().run(cluster);
  EXPECT_EQ(cluster.State("it"), GetParam().state) << cluster.Message("it");
  EXPECT_THAT(cluster.Message("it"), HasSubstr(GetParam().message));
}

}  // namespace ramet::op
