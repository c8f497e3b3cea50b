// branch list and branch diff.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/branch/commands.h"
#include "cli/changes/client.h"
#include "cli/changes/printer.h"
#include "cli/client/branch.h"
#include "cli/client/gateway_proxy.h"
#include "cli/client/sandbox.h"
#include "cli/command/output.h"
#include "lib/http/connect.h"

namespace ramet::cli {
namespace {

using kube::At;
using kube::Json;
using kube::StringAt;

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

class List : public Command {
 public:
  Usage Describe() override {
    return {"branch list",
            "List Branches, newest first",
            "  kubectl ramet branch list --source agent",
            {{"--source", "NAME", "Only those of this sandbox", &source_},
             {"-l,--selector", "LABELS", "Only those with these labels", &labels_}}};
  }

  Result<int> Run(const Globals& globals) override {
    const Cluster cluster = TRY(globals.Connect());
    Json list{{"apiVersion", "v1"}, {"kind", "List"}, {"items", Json::array()}};
    std::vector<std::vector<std::string>> rows = {
        {"NAME", "STATE", "SOURCE", "PARENT", "SIZE", "ADDED", "KEEP", "SECRETS", "AGE"}};
    for (const auto all = TRY(ListBranches(cluster, labels_.value_or("")));
         const Branch& each : all) {
      if (source_ && each.source != SandboxName(*source_)) continue;
      list["items"].push_back(each.Parse());
      const auto age =
          std::chrono::floor<std::chrono::seconds>(kube::Time::clock::now() - each.time);
      rows.push_back({each.name, OrDash(each.reason), OrDash(each.source), OrDash(each.parent),
                      FormatBytes(each.size_bytes), FormatBytes(each.added_bytes),
                      each.is_protected() ? "yes" : "-", each.holds_secrets ? "yes" : "-",
                      kube::FormatDuration(std::max(age, std::chrono::seconds(0)))});
    }
    if (!globals.output && rows.size() == 1) {
      PrintToStderr(Cat("No Branches found in namespace ", cluster.ns, "."));
    } else {
      TRY(Write(STDOUT_FILENO, globals.output ? Render(list, *globals.output) : Table(rows)));
    }
    return 0;
  }

 private:
  std::optional<std::string> source_;
  std::optional<std::string> labels_;
};

// How `first` is related to `second`: its parent, child or sibling, or unrelated.
std::string Lineage(const Branch& first, const Branch& second) {
  // The times are compared too, since a parent's name may have been reused by a newer Branch.
  if (second.parent == first.name && first.created <= second.created) return "parent";
  if (first.parent == second.name && second.created <= first.created) return "child";
  const bool same_source = !first.source_uid.empty() && first.source_uid == second.source_uid;
  const bool same_parent = !first.parent.empty() && first.parent == second.parent;
  return same_source || same_parent ? "sibling" : "unrelated";
}

Json SummaryOf(const Json& json) {
  const Branch branch(json);
  const Json& labels = At(json, {"metadata", "labels"});
  return {{"name", branch.name},
          {"resources", At(json, {"status", "resources"})},
          {"sizeBytes", branch.size_bytes},
          {"addedBytes", branch.added_bytes},
          {"labels", labels.is_null() ? Json::object() : labels}};
}

std::string Show(const Json& diff) {
  const Json &first = diff["first"], &second = diff["second"];
  std::vector<std::vector<std::string>> rows = {{"", first["name"], second["name"]}};
  const auto add = [&](const std::string& title, const auto& cell) {
    rows.push_back({title, OrDash(cell(first)), OrDash(cell(second))});
  };
  for (const char* name : {"cpu", "memory", "disk"}) {
    add(name, [&](const Json& side) { return StringAt(side, {"resources", name}); });
  }
  add("size", [](const Json& side) { return FormatBytes(side["sizeBytes"]); });
  add("added", [](const Json& side) { return FormatBytes(side["addedBytes"]); });
  Json labels = first["labels"];
  labels.update(second["labels"]);
  for (const auto& label : labels.items()) {
    add("label " + label.key(),
        [&](const Json& side) { return side["labels"].value(label.key(), ""); });
  }
  std::string text = Cat(Table(rows), "\nLineage: ", StringAt(diff, {"lineage"}), "\n");
  if (!diff.contains("memoryBytes")) return text;
  return Cat(text, "Memory that differs: ", FormatBytes(diff["memoryBytes"]),
             "\nDisk that differs: ", FormatBytes(diff["diskBytes"]), "\n");
}

class Diff : public Command {
 public:
  Usage Describe() override {
    return {"branch diff",
            "Compare two Branches",
            "  kubectl ramet branch diff before after\n\n"
            "The lineage says what A is to B: parent, child, sibling or unrelated.",
            {{"A", "", "A Branch", &first_}, {"B", "", "Another, on the same node", &second_}}};
  }

  Result<int> Run(const Globals& globals) override {
    const Cluster cluster = TRY(globals.Connect());
    const Json first = TRY(GetCompleteBranch(cluster, BranchName(first_.value_or(""))));
    const Json second = TRY(GetCompleteBranch(cluster, BranchName(second_.value_or(""))));
    Json diff{{"first", SummaryOf(first)},
              {"second", SummaryOf(second)},
              {"lineage", Lineage(Branch(first), Branch(second))}};

    kube::Request request = TRY(BranchRequest(cluster, first, "Diff"));
    request.headers.emplace_back(http::kOtherBranchHeader, Branch(second).uid);
    request.headers.emplace_back(http::kOtherTokenHeader, TRY(ReadToken(cluster, second)));
    PrintToStderr("Comparing their contents");
    const Result<std::string> reply = SendToGateway(cluster.client, std::move(request));
    if (reply) {
      const Json bytes = TRY(kube::ParseJson(*reply));
      for (const char* name : {"memoryBytes", "diskBytes"})
        diff[name] = kube::IntegerAt(bytes, {name});
    }
    if (!globals.output) TRY(Write(STDOUT_FILENO, Show(diff)));
    const Result<> listed = ListFiles(cluster, diff, /*print=*/!globals.output);
    // Branches of unrelated sandboxes, or of an earlier release's, still have all the rest.
    if (!listed) PrintToStderr("Their files can't be listed: " + listed.error().message);
    TRY(PrintIfRequested(diff, globals));
    TRY(reply);
    return 0;
  }

 private:
  // Prints the changes as they come, or else adds them to `diff`.
  static Result<> ListFiles(const Cluster& cluster, Json& diff, bool print) {
    Json changes = Json::array();
    const char* heading = "Files that differ:\n";
    const auto take = [&](const Json& event) -> Result<> {
      const Json& change = At(event, {"change"});
      if (print) {
        return Write(STDOUT_FILENO, Cat(std::exchange(heading, ""), NameStatusLine(change), "\n"));
      }
      changes.push_back(change);
      return {};
    };
    const std::vector names{"branch/" + StringAt(diff, {"first", "name"}),
                            "branch/" + StringAt(diff, {"second", "name"})};
    TRY(DiffFiles(cluster, names, Json::object(), take));
    diff["changes"] = std::move(changes);
    return {};
  }

  std::optional<std::string> first_;
  std::optional<std::string> second_;
};

}  // namespace

std::unique_ptr<Command> BranchListCommand() { return std::make_unique<List>(); }
std::unique_ptr<Command> BranchDiffCommand() { return std::make_unique<Diff>(); }

}  // namespace ramet::cli
