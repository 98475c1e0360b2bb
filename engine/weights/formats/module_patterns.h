// Matches the names of modules, such as "model.layers.0.mlp.up_proj", with a config's patterns.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"

namespace rekindle {

// The work that may still go into matching. One budget serves for all modules of a model, so that
// no config can stall the program. This much takes a few seconds.
struct MatchBudget {
  int64_t steps = 300'000'000;
};

// A list of patterns, each with a number. A config may name every one of tens of thousands of
// modules, so patterns that are plain text are found by hashing. Thread-safe once it is built.
class ModulePatterns {
 public:
  // Where in a name a match may start, and where it may end.
  enum class From { kStart, kAnywhere };
  enum class To { kEnd, kDotOrEnd, kAnywhere };

  static constexpr int kNoMatch = INT32_MAX;

  // The numbers of successive calls must not decrease.
  void AddText(std::string_view text, From from, To to, int number);
  Status AddRegex(std::string_view regex, From from, To to, int number);

  // Returns the lowest number among the patterns that match. It fails if the budget runs out.
  StatusOr<int> FirstMatch(std::string_view name, MatchBudget& budget) const;

 private:
  struct Text {
    From from;
    To to;
    int number;
  };
  class Regex;

  int FirstText(std::string_view name, MatchBudget& budget) const;

  absl::flat_hash_map<std::string, std::vector<Text>> texts_;
  // The sizes of the texts that must start a name, that must end one, and that may lie anywhere.
  std::set<size_t> prefix_sizes_;
  std::set<size_t> suffix_sizes_;
  std::set<size_t> floating_sizes_;
  std::vector<std::pair<std::shared_ptr<const Regex>, int>> regexes_;
};

// Returns whether `text` has only the characters that the names of modules have.
bool IsModuleName(std::string_view text);

}  // namespace rekindle
