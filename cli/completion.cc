// Shell completion, which kubectl asks a program named kubectl_complete-ramet for.
#include <nlohmann/json.hpp>
#include <set>

#include "cli/client/branch.h"
#include "cli/client/sandbox.h"
#include "cli/command/output.h"
#include "cli/commands.h"
#include "lib/base/text.h"

namespace ramet::cli {
namespace {

using Words = std::vector<std::string>;

// Cobra's directives to the shell: offer file names, or don't.
constexpr const char* kWithFiles = ":0\n";
constexpr const char* kNoFiles = ":4\n";
constexpr std::chrono::seconds kListTimeout{5};

// A command line up to the word that is being typed.
struct Line {
  Line(const std::vector<Usage>& usages, std::span<const std::string> words) {
    for (const std::string& word : words) {
      if (awaited != nullptr) {
        Set(*std::exchange(awaited, nullptr), word);
      } else if (word.starts_with('-')) {
        const size_t equals = word.find('=');
        const auto named = [&](const Option& option) {
          return std::ranges::count(Split(option.names, ','), word.substr(0, equals)) > 0;
        };
        const auto found = std::ranges::find_if(options, named);
        if (found == options.end() || std::holds_alternative<bool*>(found->target)) continue;
        equals == std::string::npos ? void(awaited = &*found)
                                    : Set(*found, word.substr(equals + 1));
      } else if (usage != nullptr) {
        ++positionals;
      } else {
        command += word;
        const auto found = std::ranges::find(
            usages, command, [](const Usage& each) { return std::string(each.name); });
        if (found == usages.end()) {
          command += ' ';
          continue;
        }
        usage = &*found;
        options.insert(options.end(), usage->options.begin(), usage->options.end());
      }
    }
  }

  static void Set(const Option& option, const std::string& value) {
    if (const auto* one = std::get_if<std::optional<std::string>*>(&option.target)) **one = value;
  }

  Globals globals;
  std::vector<Option> options = globals.Options();
  std::string command;
  const Usage* usage = nullptr;
  size_t positionals = 0;
  // The flag whose value comes next.
  const Option* awaited = nullptr;
};

// The kind of object that the next argument names, or null if it names none.
const kube::Resource* KindOfNext(const Line& line) {
  std::string name = line.awaited != nullptr ? line.awaited->names : "";
  for (size_t seen = 0; const Option& option : line.options) {
    if (name.empty() && option.names[0] != '-' && seen++ == line.positionals) name = option.names;
  }
  if (name == "-n,--namespace") return &kube::kNamespaces;
  if (name == "--pool") return &kPools;
  if (name == "--build") return &kBuilds;
  if (name == "SOURCE" || name == "--source" || name == "FORK" || name == "OTHER" ||
      name == "--into")
    return &kSandboxes;
  if (name == "--branch" || name == "BRANCH" || name == "A" || name == "B") return &kBranches;
  if (name != "NAME" || line.command == "run") return nullptr;
  return line.command.starts_with("branch") ? &kBranches : &kSandboxes;
}

Result<Words> NamesOf(const Globals& globals, const kube::Resource& kind) {
  const Cluster cluster = TRY(globals.Connect());
  const std::string path = kube::PathOf({kind, &kind == &kube::kNamespaces ? "" : cluster.ns});
  const kube::Json list =
      TRY(kube::ParseApiJson(TRY(cluster.client.Send({.path = path, .patience = kListTimeout}))));
  Words names;
  for (const kube::Json& item : kube::At(list, {"items"}))
    names.push_back(kube::StringAt(item, {"metadata", "name"}));
  return names;
}

class Completion : public Command {
 public:
  Usage Describe() override {
    return {
        "completion", "Print the program that completes these commands in kubectl",
        "  kubectl ramet completion | install /dev/stdin ~/.local/bin/kubectl_complete-ramet\n\n"
        "With it on PATH, every shell that completes kubectl completes kubectl ramet too.\n"
        "The .deb and `make install` have put it there already."};
  }

  Result<int> Run(const Globals& /*globals*/) override {
    TRY(Write(1, "#!/bin/sh\nexec kubectl-ramet __complete \"$@\"\n"));
    return 0;
  }
};

}  // namespace

std::string Complete(const std::vector<Usage>& usages, const Words& words) {
  if (words.empty()) return kNoFiles;
  const std::span before(words.begin(), words.end() - 1);
  if (std::ranges::count(before, "--") > 0) return kNoFiles;
  const Line line(usages, before);
  const std::string& typed = words.back();

  Words offered;
  const kube::Resource* kind = KindOfNext(line);
  const bool is_flag = typed.starts_with('-') && line.awaited == nullptr;
  if (is_flag) {
    for (const Option& option : line.options) offered.emplace_back(Split(option.names, ',').back());
  } else if (kind != nullptr) {
    if (Result<Words> names = NamesOf(line.globals, *kind)) offered = *std::move(names);
  } else if (line.usage == nullptr && line.awaited == nullptr) {
    for (const Usage& usage : usages) {
      const std::string name = usage.name;
      if (name.starts_with(line.command))
        offered.emplace_back(Split(name.substr(line.command.size()), ' ')[0]);
    }
  } else {
    return kWithFiles;
  }
  std::string text;
  for (const std::string& word : std::set(offered.begin(), offered.end())) {
    if (word.starts_with(typed)) text += word + "\n";
  }
  return text + kNoFiles;
}

std::unique_ptr<Command> CompletionCommand() { return std::make_unique<Completion>(); }

}  // namespace ramet::cli
