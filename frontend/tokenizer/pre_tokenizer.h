// The steps that run before BPE: normalising the text, and then splitting it into words.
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
  std::string from;  // This is never empty.
  std::string to;
};
using NormalizerStep = std::variant<Nfc, Prepend, Replace>;

// Applies `steps` to `text`. If the text `continues` an earlier one, Prepend adds no prefix.
std::string Normalize(const std::vector<NormalizerStep>& steps, std::string_view text,
                      bool continues = false);

struct Split {
  enum class Behavior { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };
  Pattern pattern;
  Behavior behavior = Behavior::kIsolated;
  bool invert = false;
};
// Replaces each space with `mark`. It also puts a mark before a piece that starts without one, if
// `scheme` asks for that.
struct MarkSpaces {
  enum class Scheme { kAlways, kFirst, kNever };
  std::string mark;
  Scheme scheme = Scheme::kAlways;
};
// Rewrites each byte as its character in the byte-level alphabet.
struct SpellBytes {};
using PreTokenizerStep = std::variant<Split, MarkSpaces, SpellBytes>;

// Splits a text into words and calls `on_word` for each. Each piece that a step makes goes straight
// to the next step, so no list of words is ever built. Not thread-safe. `steps` and the function
// behind `on_word` must outlive this object.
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
