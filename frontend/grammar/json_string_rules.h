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
  std::optional<int> max;  // If set, it is at least `min`.

  // Returns the highest count that the bounds need to tell apart.
  uint32_t counter_limit() const { return max.value_or(min); }
};

// Adds rules for JSON strings to a grammar. The strings hold well-formed UTF-8, and never the
// escape of a lone surrogate. Not thread-safe.
//
// Every rule and part that it returns begins after the opening quote and includes the closing
// quote. Each text that is passed in must be valid UTF-8.
class JsonStringRules {
 public:
  using NodeId = Grammar::NodeId;

  // `grammar` must outlive this object.
  explicit JsonStringRules(Grammar& grammar);

  // Returns a rule for any string whose number of code points is within `length`.
  NodeId OfLength(LengthRange length);
  // Returns the number of different ranges that OfLength() has been called with.
  size_t length_count() const { return of_length_.size(); }

  // Returns a part for any one of `texts`, which must not be an empty list.
  NodeId OneOf(std::vector<std::string_view> texts, NodeId next);
  // Returns a rule for the strings that are none of `texts`, however they are escaped.
  NodeId NoneOf(std::vector<std::string_view> texts);

 private:
  // A node of a trie of texts, which stands for one prefix.
  struct Branch {
    bool has_end = false;      // Whether the prefix is itself one of the texts.
    std::u32string following;  // The characters after the prefix, in rising order.
    std::vector<NodeId> parts;
  };

  // Builds the trie of `texts` from its leaves up. `finish` turns each Branch into a part.
  template <typename Finish>
  NodeId Trie(std::vector<std::string_view> texts, Finish finish);
  // Returns a rule for the rest of a string that leaves the trie at `branch`.
  NodeId Leaving(const Branch& branch);

  NodeId Character(char32_t code, NodeId next);
  // Matches any character from `first` to `last`, whether it is escaped or not.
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
