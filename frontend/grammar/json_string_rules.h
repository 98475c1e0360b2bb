#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "frontend/grammar/grammar.h"

namespace rekindle {

// How many characters or items a value may have.
struct LengthRange {
  int min = 0;
  std::optional<int> max;  // At least `min`.

  // The value past which a counter need not go.
  uint32_t counter_limit() const { return max.value_or(min); }
};

// Adds JSON's strings to a grammar. They hold well-formed UTF-8, and no escape of a lone surrogate.
//
// The rules and parts here begin after the opening quote, and include the closing one. Each text
// that is passed in must be valid UTF-8.
class JsonStringRules {
 public:
  using NodeId = Grammar::NodeId;

  // `grammar` must outlive this.
  explicit JsonStringRules(Grammar& grammar);

  // Returns a rule for any string of that length in code points.
  NodeId OfLength(LengthRange length);
  // The number of different lengths that OfLength() has been asked for.
  size_t length_count() const { return of_length_.size(); }

  // Returns a part for any one of `texts`, of which there is at least one.
  NodeId OneOf(std::vector<std::string_view> texts, NodeId next);
  // Returns a rule for the strings that are none of `texts`, however they are escaped.
  NodeId NoneOf(std::vector<std::string_view> texts);

 private:
  // The texts of a trie that share a prefix.
  struct Branch {
    bool has_end = false;      // The prefix is one of the texts.
    std::u32string following;  // The characters after the prefix, in rising order.
    std::vector<NodeId> parts;
  };

  // `finish` turns each branch into a part.
  template <typename Finish>
  NodeId Trie(std::vector<std::string_view> texts, Finish finish);
  // Returns a rule for the rest of a string that leaves the trie at `branch`.
  NodeId Leaving(const Branch& branch);

  NodeId Character(char32_t code, NodeId next);
  // Any character from `first` to `last`, in any spelling.
  NodeId Characters(char32_t first, char32_t last, NodeId next);
  NodeId Utf8(char32_t first, char32_t last, int bytes, NodeId next);
  NodeId Hex(char32_t first, char32_t last, NodeId next);
  NodeId SurrogatePair(char32_t first, char32_t last, NodeId next);

  Grammar& grammar_;
  std::map<std::tuple<char32_t, char32_t, NodeId>, NodeId> characters_;
  std::map<std::pair<int, std::optional<int>>, NodeId> of_length_;
  std::map<std::pair<bool, std::u32string>, NodeId> leaving_;
};

}  // namespace rekindle
