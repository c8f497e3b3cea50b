// The ways to show a diff. All but the histogram print each change as it comes.
#pragma once

#include <functional>
#include <memory>

#include "lib/kube/json.h"

namespace ramet::cli {

using Print = std::function<Result<>(std::string_view text)>;

class Printer {
 public:
  virtual ~Printer() = default;
  // What the gateway must be asked for.
  virtual const char* detail() const = 0;
  virtual Result<> Take(const kube::Json& event) = 0;
  virtual Result<> Finish() { return {}; }
};

struct Look {
  bool colour = false;
  // Files' contents are escaped where a terminal would act on them. Names always are.
  bool terminal = false;
};

// As "M", a tab and the path.
std::string NameStatusLine(const kube::Json& change);
std::unique_ptr<Printer> NamePrinter(Print print, bool with_status);
std::unique_ptr<Printer> StatPrinter(Print print, Look look);
std::unique_ptr<Printer> PatchPrinter(Print print, Look look, bool binary);
// {"changes": [...]}. `format` is "json" or "yaml".
std::unique_ptr<Printer> DocumentPrinter(Print print, std::string format);

}  // namespace ramet::cli
