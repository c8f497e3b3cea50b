#include "cli/build/translate.h"

#include <filesystem>
#include <nlohmann/json.hpp>
#include <regex>
#include <set>

#include "lib/base/text.h"
#include "lib/dockerfile/syntax.h"

namespace ramet::cli {
namespace {

using dockerfile::Instruction;
using kube::Json;
using Words = std::vector<std::string>;

// Empty unless the text is a list of strings in JSON.
std::optional<Words> AsList(const std::string& text) {
  const Result<Json> json = kube::ParseJson(text);
  if (!json || !json->is_array() || !std::ranges::all_of(*json, &Json::is_string)) return {};
  return json->get<Words>();
}

Json AsVariables(const dockerfile::Variables& variables) {
  Json list = Json::array();
  for (const auto& [name, value] : variables) list.push_back({{"name", name}, {"value", value}});
  return list;
}

bool IsArchiveOrUrl(const std::string& source) {
  constexpr std::array kEndings{".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst"};
  return source.find("://") != std::string::npos || source.starts_with("git@") ||
         std::ranges::any_of(kEndings, [&](const char* each) { return source.ends_with(each); });
}

class Translator {
 public:
  Translator(const dockerfile::Variables& arguments, const Packer& pack)
      : arguments_(arguments), pack_(pack) {}

  Result<> Take(const Instruction& line) {
    using Handler = Result<> (Translator::*)(const Instruction&);
    static const std::map<std::string, Handler> kHandlers = {
        {"FROM", &Translator::From},        {"ARG", &Translator::Arg},
        {"RUN", &Translator::Run},          {"COPY", &Translator::Copy},
        {"ADD", &Translator::Copy},         {"ENV", &Translator::Env},
        {"WORKDIR", &Translator::Default},  {"USER", &Translator::Default},
        {"SHELL", &Translator::Shell},      {"CMD", &Translator::Start},
        {"ENTRYPOINT", &Translator::Start}, {"HEALTHCHECK", &Translator::HealthCheck}};
    // These only describe a container's image.
    static const std::set<std::string> kIgnored{"EXPOSE", "LABEL", "MAINTAINER", "STOPSIGNAL",
                                                "VOLUME"};
    if (kIgnored.contains(line.keyword)) return {};
    const auto handler = kHandlers.find(line.keyword);
    if (handler == kHandlers.end()) return Fail("Ramet doesn't know this instruction");
    if (line.text.empty()) return Fail("it has no arguments");
    if (!spec_.contains("source") && line.keyword != "FROM" && line.keyword != "ARG")
      return Fail("FROM must come first");
    for (const std::string& flag : line.flags) {
      const bool known =
          line.keyword == "HEALTHCHECK" || flag.starts_with("platform=") ||
          (handler->second == &Translator::Copy &&
           (flag.starts_with("chown=") || flag.starts_with("chmod=") || flag == "link"));
      if (!known) return Fail("--", Printable(flag.substr(0, flag.find('='))), " is not supported");
    }
    return (this->*handler->second)(line);
  }

  Result<Json> Finish() {
    if (!spec_.contains("source")) return Fail("it has no FROM");
    for (const auto& [name, value] : arguments_) {
      if (!declared_.contains(name))
        return Fail("it has no ARG ", Printable(name), " for --build-arg");
    }
    Words command = entrypoint_;
    command.insert(command.end(), cmd_.begin(), cmd_.end());
    if (!command.empty()) spec_["command"] = command;
    return spec_;
  }

 private:
  Result<> From(const Instruction& line) {
    if (spec_.contains("source")) return Fail("a build has only one stage");
    spec_["source"]["image"] = TRY(ExpandHere(TRY(dockerfile::SplitWords(line.text)).at(0)));
    before_from_ = std::exchange(args_, {});
    return {};
  }

  Result<> Arg(const Instruction& line) {
    for (const std::string& word : TRY(dockerfile::SplitWords(line.text))) {
      const std::string name = word.substr(0, word.find('='));
      declared_.insert(name);
      if (env_.contains(name)) continue;
      if (arguments_.contains(name)) {
        args_[name] = arguments_.at(name);
      } else if (name != word) {
        const std::string value = TRY(ExpandHere(word.substr(name.size() + 1)));
        args_[name] = value;
      } else if (before_from_.contains(name)) {
        args_[name] = before_from_.at(name);
      }
    }
    return {};
  }

  Result<> Run(const Instruction& line) {
    static const std::regex kHereDocument(R"((^|\s)\d?<<-?["']?[A-Za-z_]\w*["']?(\s*$|\s+[>|&/]))");
    if (const size_t at = line.text.rfind("<<");
        at != std::string::npos &&
        std::regex_search(line.text.substr(at - std::min<size_t>(at, 2), 80), kHereDocument)) {
      return Fail("here-documents are not supported; COPY a script, and run that");
    }
    AddStep({{"run", CommandOf(line.text)}});
    return {};
  }

  Result<> Copy(const Instruction& line) {
    const std::optional<Words> list = AsList(line.text);
    const Words words = list ? *list : TRY(dockerfile::SplitWords(line.text));
    if (words.size() < 2) return Fail("it needs a source and a destination");
    if (words[0].starts_with("<<")) return Fail("here-documents are not supported");
    Json copy{{"destination", words.back() + (words.size() > 2 ? "/" : "")}};
    for (const std::string& flag : line.flags) {
      if (flag.starts_with("chown=")) copy["owner"] = flag.substr(6);
      if (flag.starts_with("chmod=")) copy["mode"] = TRY(ExpandHere(flag.substr(6)));
    }
    for (size_t i = 0; i + 1 < words.size(); ++i) {
      const std::string given = TRY(ExpandHere(words[i]));
      if (line.keyword == "ADD" && IsArchiveOrUrl(given))
        return Fail("it can't fetch or unpack ", Printable(given), "; use COPY and RUN");
      std::string source = (std::filesystem::path("." + ('/' + given)) / "").lexically_normal();
      if (source.ends_with('/')) source.pop_back();
      copy["source"] = source;
      copy["upload"] = TRY(pack_(source));
      AddStep({{"copy", copy}});
    }
    return {};
  }

  Result<> Env(const Instruction& line) {
    dockerfile::Variables variables;
    const size_t end = line.text.find_first_of("= \t");
    if (end == std::string::npos) return Fail("it needs NAME=VALUE");
    if (line.text[end] != '=') {
      const std::string value = TRY(dockerfile::Unquote(Trim(line.text.substr(end))));
      variables[line.text.substr(0, end)] = value;
    } else {
      for (const std::string& word : TRY(dockerfile::SplitWords(line.text))) {
        const size_t equals = word.find('=');
        if (equals == std::string::npos) return Fail(Printable(word), " is not NAME=VALUE");
        variables[word.substr(0, equals)] = word.substr(equals + 1);
      }
    }
    AddStep({{"env", AsVariables(variables)}});
    for (auto& [name, value] : variables) value = TRY(ExpandHere(value));
    for (const auto& [name, value] : variables) {
      env_[name] = value;
      args_.erase(name);
    }
    return {};
  }

  Result<> Default(const Instruction& line) {
    const std::string value = TRY(dockerfile::Unquote(line.text));
    AddStep({{line.keyword == "USER" ? "user" : "workdir", value}});
    return {};
  }

  Result<> Shell(const Instruction& line) {
    shell_ = AsList(line.text).value_or(Words());
    if (shell_.empty()) return Fail(R"(it needs a list, such as ["/bin/bash", "-c"])");
    return {};
  }

  Result<> Start(const Instruction& line) {
    (line.keyword == "CMD" ? cmd_ : entrypoint_) = CommandOf(line.text);
    return {};
  }

  Result<> HealthCheck(const Instruction& line) {
    spec_.erase("readyCommand");
    const Instruction inner = TRY(dockerfile::Parse(line.text + " .")).at(0);
    if (inner.keyword == "NONE") return {};
    const std::string command(Trim(std::string_view(line.text).substr(inner.keyword.size())));
    if (inner.keyword != "CMD" || command.empty())
      return Fail("it needs CMD and a command, or NONE");
    spec_["readyCommand"] = CommandOf(command);
    return {};
  }

  Words CommandOf(const std::string& text) const {
    if (std::optional<Words> list = AsList(text)) return *std::move(list);
    Words command = shell_;
    command.push_back(text);
    return command;
  }

  void AddStep(Json step) {
    if (!args_.empty()) step["args"] = AsVariables(args_);
    spec_["steps"].push_back(std::move(step));
  }

  // With what this file has set. Only the guest knows the image's own variables.
  Result<std::string> ExpandHere(const std::string& word) const {
    dockerfile::Variables known = env_;
    known.insert(args_.begin(), args_.end());
    return dockerfile::Expand(word, known);
  }

  const dockerfile::Variables& arguments_;
  const Packer& pack_;
  Json spec_ = Json::object();
  std::set<std::string> declared_;
  dockerfile::Variables before_from_;
  dockerfile::Variables args_;
  dockerfile::Variables env_;
  Words shell_{"/bin/sh", "-c"};
  Words entrypoint_;
  Words cmd_;
};

}  // namespace

Result<Json> TranslateDockerfile(std::string_view file, const dockerfile::Variables& arguments,
                                 const Packer& pack) {
  Translator translator(arguments, pack);
  for (const Instruction& line : TRY(dockerfile::Parse(file)))
    TRY(translator.Take(line).In("line ", line.line, ", ", Printable(line.keyword, 32)));
  return translator.Finish();
}

}  // namespace ramet::cli
