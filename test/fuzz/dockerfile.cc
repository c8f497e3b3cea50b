// Dockerfiles, their variables, and .dockerignore.
#include "lib/dockerfile/expand.h"
#include "lib/dockerfile/syntax.h"
#include "test/fuzz/fuzz.h"

namespace ramet {

void Fuzz(const std::string& bytes) {
  const dockerfile::Variables variables{{"A", "a $B"}, {"B", ""}};
  Require(Must(dockerfile::Expand(dockerfile::Escape(bytes), variables)) == bytes);
  (void)dockerfile::Expand(bytes, variables);
  (void)dockerfile::IgnoreList(bytes).Ignores("a/b/c.txt");
  if (bytes.find('\'') == std::string::npos) {
    const std::string word = Must(dockerfile::Unquote(Cat('\'', bytes, '\'')));
    Require(Must(dockerfile::Expand(word, variables)) == bytes);
  }
  const auto instructions = dockerfile::Parse(bytes);
  if (!instructions) return;
  for (const dockerfile::Instruction& instruction : *instructions) {
    Require(instruction.line > 0 && instruction.text.find('\n') == std::string::npos);
    (void)dockerfile::SplitWords(instruction.text);
  }
}

}  // namespace ramet
