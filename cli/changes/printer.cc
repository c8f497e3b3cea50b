#include "cli/changes/printer.h"

#include <nlohmann/json.hpp>

#include "cli/changes/client.h"
#include "cli/command/output.h"
#include "lib/http/base64.h"
#include "lib/paths/paths.h"

namespace ramet::cli {
namespace {

constexpr std::string_view kBold = "1", kRed = "31", kGreen = "32", kCyan = "36";

std::string Paint(const Look& look, std::string_view colour, std::string_view text) {
  if (!look.colour || colour.empty() || text.empty()) return std::string(text);
  return Cat("\033[", colour, "m", text, "\033[m");
}

class Names final : public Printer {
 public:
  Names(Print print, bool with_status) : print_(std::move(print)), with_status_(with_status) {}

  const char* detail() const override { return "names"; }
  Result<> Take(const kube::Json& event) override {
    const kube::Json& change = kube::At(event, {"change"});
    if (change.is_null()) return {};
    return print_((with_status_ ? NameStatusLine(change) : ShownPath(change)) + "\n");
  }

 private:
  const Print print_;
  const bool with_status_;
};

class Histogram final : public Printer {
 public:
  Histogram(Print print, Look look) : print_(std::move(print)), look_(look) {}

  const char* detail() const override { return "lines"; }

  Result<> Take(const kube::Json& event) override {
    const kube::Json& change = kube::At(event, {"change"});
    if (change.is_null()) return {};
    Row row{ShownPath(change), kube::IntegerAt(change, {"addedLines"}),
            kube::IntegerAt(change, {"removedLines"})};
    if (kube::BoolAt(change, {"binary"})) {
      row.binary = Cat("Bin ", kube::IntegerAt(change, {"before", "size"}), " -> ",
                       kube::IntegerAt(change, {"after", "size"}), " bytes");
    }
    row.added = std::clamp<int64_t>(row.added, 0, INT32_MAX);
    row.removed = std::clamp<int64_t>(row.removed, 0, INT32_MAX);
    rows_.push_back(std::move(row));
    return {};
  }

  Result<> Finish() override {
    constexpr size_t kWidestName = 50;
    constexpr int64_t kLongestBar = 24;
    size_t width = 0;
    int64_t most = 0, added = 0, removed = 0;
    for (const Row& row : rows_) {
      width = std::max(width, std::min(Columns(row.path), kWidestName));
      most = std::max(most, row.added + row.removed);
      added += row.added;
      removed += row.removed;
    }
    const auto bar = [&](int64_t lines, char mark) {
      return std::string(most <= kLongestBar ? lines : (lines * kLongestBar + most - 1) / most,
                         mark);
    };
    for (const Row& row : rows_) {
      const std::string count = Cat(row.added + row.removed);
      const std::string bars =
          Paint(look_, kGreen, bar(row.added, '+')) + Paint(look_, kRed, bar(row.removed, '-'));
      const std::string size = Cat(std::string(Cat(most).size() - count.size(), ' '), count,
                                   bars.empty() ? "" : " ", bars);
      TRY(print_(Cat(" ", row.path, std::string(width - std::min(width, Columns(row.path)), ' '),
                     " | ", row.binary.empty() ? size : row.binary, "\n")));
    }
    if (rows_.empty()) return {};
    return print_(Cat(" ", Count(std::ssize(rows_), "path"), " changed, ",
                      Count(added, "insertion"), "(+), ", Count(removed, "deletion"), "(-)\n"));
  }

 private:
  struct Row {
    std::string path;
    int64_t added = 0;
    int64_t removed = 0;
    std::string binary;
  };

  static size_t Columns(const std::string& text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
  }
  static std::string Count(int64_t number, const char* noun) {
    return Cat(number, " ", noun, number == 1 ? "" : "s");
  }

  const Print print_;
  const Look look_;
  std::vector<Row> rows_;
};

class Patch final : public Printer {
 public:
  Patch(Print print, Look look, bool binary)
      : print_(std::move(print)), look_(look), binary_(binary) {}

  const char* detail() const override { return binary_ ? "binaryPatch" : "patch"; }

  Result<> Take(const kube::Json& event) override {
    constexpr size_t kLongestLine = size_t{32} << 20;
    if (event.contains("change")) in_hunks_ = false;
    pending_ += TRY(http::DecodeBase64(kube::StringAt(event, {"patch"})));
    if (pending_.size() > kLongestLine) return Fail("a line of the patch is too long");
    std::string text;
    size_t at = 0;
    for (size_t end = 0; (end = pending_.find('\n', at)) != std::string::npos; at = end + 1) {
      const std::string_view line = std::string_view(pending_).substr(at, end - at);
      text += Paint(look_, ColourOf(line), look_.terminal ? paths::Defuse(line) : line) + "\n";
    }
    pending_.erase(0, at);
    return print_(text);
  }

 private:
  std::string_view ColourOf(std::string_view line) {
    if (line.starts_with("diff --git ")) in_hunks_ = false;
    if (line.starts_with("@@")) {
      in_hunks_ = true;
      return kCyan;
    }
    if (!in_hunks_) return kBold;
    return line.starts_with('+') ? kGreen : line.starts_with('-') ? kRed : "";
  }

  const Print print_;
  const Look look_;
  const bool binary_;
  std::string pending_;
  bool in_hunks_ = false;
};

class Document final : public Printer {
 public:
  Document(Print print, std::string format)
      : print_(std::move(print)), format_(std::move(format)) {}

  const char* detail() const override { return "lines"; }

  Result<> Take(const kube::Json& event) override {
    const kube::Json& change = kube::At(event, {"change"});
    if (change.is_null()) return {};
    const bool first = std::exchange(empty_, false);
    if (format_ == "yaml") {
      return print_(Cat(first ? "changes:\n" : "", Render(kube::Json::array({change}), format_)));
    }
    return print_(Cat(first ? "{\"changes\": [\n" : ",\n", "  ",
                      change.dump(-1, ' ', /*ensure_ascii=*/true)));
  }

  Result<> Finish() override {
    if (empty_) return print_(Render({{"changes", kube::Json::array()}}, format_));
    return print_(format_ == "yaml" ? "" : "\n]}\n");
  }

 private:
  const Print print_;
  const std::string format_;
  bool empty_ = true;
};

}  // namespace

std::string NameStatusLine(const kube::Json& change) {
  const std::string status = kube::StringAt(change, {"status"});
  const char letter = status == "added"     ? 'A'
                      : status == "removed" ? 'D'
                      : status == "retyped" ? 'T'
                                            : 'M';
  return Cat(letter, '\t', ShownPath(change));
}

std::unique_ptr<Printer> NamePrinter(Print print, bool with_status) {
  return std::make_unique<Names>(std::move(print), with_status);
}

std::unique_ptr<Printer> StatPrinter(Print print, Look look) {
  return std::make_unique<Histogram>(std::move(print), look);
}

std::unique_ptr<Printer> PatchPrinter(Print print, Look look, bool binary) {
  return std::make_unique<Patch>(std::move(print), look, binary);
}

std::unique_ptr<Printer> DocumentPrinter(Print print, std::string format) {
  return std::make_unique<Document>(std::move(print), std::move(format));
}

}  // namespace ramet::cli
