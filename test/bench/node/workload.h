// What runs in a guest, the same under every VMM.
#pragma once

#include <functional>
#include <stop_token>
#include <vector>

#include "lib/base/fd.h"

namespace ramet::bench {

inline constexpr std::chrono::minutes kPatience(10);

// Opens a stream to a guest's agent.
using Dial = std::function<Result<Fd>()>;

// Hands on the standard output of a command as it comes, and fails unless the command succeeds.
Result<> Stream(const Dial& guest, const std::vector<std::string>& argv,
                const std::function<void(std::string_view)>& take);
// All of that output.
Result<std::string> Run(const Dial& guest, const std::vector<std::string>& argv);

// Starts a Python process with an empty heap, and leaves a mark in the guest's memory.
Result<> Prepare(const Dial& guest);
// The first command of a child: it must find the mark.
Result<> CheckMark(const Dial& guest);

// These return the milliseconds that the guest took. Each touches every page of the heap.
Result<double> Allocate(const Dial& guest, int mebibytes);
Result<double> Overwrite(const Dial& guest);
Result<double> ReadBack(const Dial& guest);

// Starts another interpreter, which imports modules and builds and parses some JSON.
Result<> RunPython(const Dial& guest);

// A client that has a process of the guest's echo one byte after another.
class Conversation {
 public:
  static Result<Conversation> Start(const Dial& guest);
  // The milliseconds that one byte took.
  Result<double> Echo() const;
  // The longest echo. The last one begins after `stop` is requested.
  Result<double> Talk(const std::stop_token& stop) const;

 private:
  Dial guest_;
  Fd output_;
  uint32_t pid_ = 0;
};

}  // namespace ramet::bench
