// What happens to text before the model sees it: normalising, then cutting into words.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "frontend/tokenizer/pattern.h"

namespace rekindle::tokenizing {

struct Nfc {};
struct Prepend {
  std::string prefix;
};
struct Replace {
  std::string from;  // Never empty.
  std::string to;
};
using NormalizerStep = std::variant<Nfc, Prepend, Replace>;

// A text that `continues` another gets no prefix.
std::string Normalize(const std::vector<NormalizerStep>& steps, std::string_view text,
                      bool continues = false);

struct Split {
  enum class Behavior { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };
  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;
};
// Writes spaces as `mark`, and starts a piece with one if `scheme` asks and it has none.
struct MarkSpaces {
  enum class Scheme { kAlways, kFirst, kNever };
  std::string mark;
  Scheme scheme = Scheme::kAlways;
};
struct SpellBytes {};
using PreTokenizerStep = std::variant<Split, MarkSpaces, SpellBytes>;

// Passes each piece that a step makes straight to the next step, so words are never collected.
// For one thread; `steps` and the function behind `on_word` must outlive it.
class PreTokenizer {
 public:
  PreTokenizer(const std::vector<PreTokenizerStep>& steps,
               absl::FunctionRef<void(std::string_view)> on_word)
      : steps_(steps), on_word_(on_word), buffers_(steps.size()) {}

  // `first` says that `text` starts the whole input.
  Status Run(std::string_view text, bool first) { return RunFrom(0, text, first); }

 private:
  Status RunFrom(size_t step, std::string_view text, bool first);
  Status RunSplit(size_t step, std::string_view text, bool first);

  const std::vector<PreTokenizerStep>& steps_;
  absl::FunctionRef<void(std::string_view)> on_word_;
  std::vector<std::string> buffers_;  // The output of each step that rewrites text.
};

}  // namespace rekindle::tokenizing
