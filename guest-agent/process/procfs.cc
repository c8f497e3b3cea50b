#include "guest-agent/process/procfs.h"

#include <map>
#include <set>

#include "guest-agent/base/files.h"
#include "lib/base/file.h"
#include "lib/base/text.h"

namespace ramet::guest {
namespace {

// Fields of /proc/PID/stat, numbered as in proc(5).
enum StatField : uint8_t { kParentField = 4, kGroupField = 5, kCaughtSignalsField = 34 };

// Zero if the field is missing or isn't a number.
uint32_t ParseStatField(std::string_view stat, StatField field) {
  // Field 2 is the name, in parentheses. It can hold anything, so counting starts after it.
  const auto fields = Split(stat.substr(stat.rfind(')') + 1), ' ');
  const size_t index = field - 2;
  return index < fields.size() ? ParseDecimal(fields[index]).value_or(0) : 0;
}

}  // namespace

std::vector<pid_t> DescendantGroups(pid_t leader) {
  struct Process {
    pid_t pid;
    pid_t group;
  };
  std::multimap<pid_t, Process> by_parent;
  std::vector<Process> found;
  const Result<std::vector<std::string>> names = ListDirectory("/proc");
  if (!names) return {};
  for (const std::string& name : *names) {
    const std::optional<uint32_t> pid = ParseDecimal(name);
    const Result<std::string> stat = pid ? ReadFile(Cat("/proc/", name, "/stat")) : Error();
    if (!stat) continue;
    const Process process{static_cast<pid_t>(*pid),
                          static_cast<pid_t>(ParseStatField(*stat, kGroupField))};
    if (process.group == leader) {
      found.push_back(process);
    } else if (process.group > 1) {
      by_parent.emplace(ParseStatField(*stat, kParentField), process);
    }
  }
  std::vector<pid_t> groups;
  std::set<pid_t> seen;
  while (!found.empty()) {
    const pid_t parent = found.back().pid;
    found.pop_back();
    while (const auto child = by_parent.extract(parent)) {
      found.push_back(child.mapped());
      if (seen.insert(child.mapped().group).second) groups.push_back(child.mapped().group);
    }
  }
  return groups;
}

bool IsRunnable(pid_t thread) {
  // Not its stat, to read which waits for an exec that it may be stuck in.
  const auto status = ReadFile(Cat("/proc/", thread, "/status"));
  if (!status) return !Exists("/proc/1") || Exists(Cat("/proc/", thread));
  return status->find("\nState:\tR") != std::string::npos;
}

bool HandlesSignal(pid_t pid, int signal) {
  const auto stat = ReadFile(Cat("/proc/", pid, "/stat"));
  return stat && (ParseStatField(*stat, kCaughtSignalsField) >> (signal - 1) & 1) != 0;
}

}  // namespace ramet::guest
