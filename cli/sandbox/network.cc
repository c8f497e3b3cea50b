#include <nlohmann/json.hpp>

#include "cli/client/gateway_client.h"
#include "cli/client/sandbox.h"
#include "cli/command/output.h"
#include "cli/sandbox/commands.h"

namespace ramet::cli {
namespace {

constexpr const char* kNetworkExamples = R"(  # Why did `pip install` fail?
  kubectl ramet network agent --refused

It lists the latest decisions since the sandbox started or was resumed, oldest first.
RULE is what would allow one that was refused.)";

std::vector<std::string> RowOf(const kube::Json& decision) {
  const auto text = [&](const char* field) { return Printable(kube::StringAt(decision, {field})); };
  const std::string host = text("host"), address = text("address");
  const int64_t port = kube::IntegerAt(decision, {"port"});
  return {text("time"),
          Cat(kube::IntegerAt(decision, {"count"})),
          text("verdict"),
          text("protocol"),
          Cat(host.empty() ? address : host, port == 0 ? "" : Cat(":", port),
              host.empty() || address.empty() ? "" : Cat(" (", address, ")")),
          text("reason"),
          text("rule")};
}

class Network : public Command {
 public:
  Usage Describe() override {
    return {"network",
            "Show what a sandbox was let reach, and what not",
            kNetworkExamples,
            {{"NAME", "", "The sandbox", &name_},
             {"--refused", "", "Leave out what was allowed", &only_refused_}}};
  }

  Result<int> Run(const Globals& globals) override {
    const Cluster cluster = TRY(globals.Connect());
    const kube::Json reply =
        TRY(TRY(GatewayClient::Open(cluster, SandboxName(name_.value_or("")))).Decisions());
    kube::Json items = kube::Json::array();
    std::vector<std::vector<std::string>> rows = {
        {"LAST", "COUNT", "VERDICT", "PROTOCOL", "PEER", "REASON", "RULE"}};
    for (const kube::Json& decision : kube::At(reply, {"decisions"})) {
      if (only_refused_ && kube::StringAt(decision, {"verdict"}) == "allowed") continue;
      items.push_back(decision);
      rows.push_back(RowOf(decision));
    }
    TRY(Write(1, globals.output ? Render({{"items", items}}, *globals.output) : Table(rows)));
    return 0;
  }

 private:
  std::optional<std::string> name_;
  bool only_refused_ = false;
};

}  // namespace

std::unique_ptr<Command> NetworkCommand() { return std::make_unique<Network>(); }

}  // namespace ramet::cli
