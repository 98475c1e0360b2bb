#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/set_interner.h"

namespace rekindle {

// Matches bytes against a grammar. It is a deterministic automaton that builds each state when it
// is first reached.
//
// A "path" is one way to parse the text so far: a node, the counter and marks of the current call
// of a rule, and the set of paths at which that rule's callers continue. A state is a set of paths.
// Alternatives that call the same rule at the same place in the text share one call, so the work
// within the rule is done once for all of them.
//
// The work of building states is counted in steps, which bound both time and memory. When the steps
// run out, the matcher is exhausted: its results are meaningless from then on, and it must be
// discarded. Not thread-safe.
class GrammarMatcher {
 public:
  using State = int32_t;
  static constexpr State kRejected = 0;

  struct Path {
    Grammar::NodeId node = 0;
    uint32_t count = 0;
    uint32_t marks = 0;    // The id of a set of marks.
    uint32_t callers = 0;  // The id of a set of paths, which is empty in the outermost rule.

    auto operator<=>(const Path&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Path& path) {
      return H::combine(std::move(hash), uint64_t{path.node} << 32 | path.count,
                        uint64_t{path.marks} << 32 | path.callers);
    }
  };

  // A state in a form that any matcher of the same grammar can load. Within it, the id of a set is
  // its index in `marks` or in `ends`.
  struct Position {
    std::vector<std::vector<uint32_t>> marks;
    // The paths of each set of callers in turn, and then the state's own paths.
    std::vector<Path> paths;
    std::vector<uint32_t> ends;  // Where each of those sets ends in `paths`.

    size_t size_bytes() const;
  };

  // `grammar` must be finished, and must outlive this object.
  GrammarMatcher(const Grammar& grammar, int64_t steps);

  void set_steps_left(int64_t steps) { steps_left_ = steps; }
  int64_t steps_left() const { return steps_left_; }
  bool exhausted() const { return steps_left_ < 0; }
  size_t size_bytes() const;

  State Start();
  State AfterByte(State state, uint8_t byte) {
    const State known = transitions_[state * class_count_ + class_of_[byte]];
    return known != kUnknown ? known : Explore(state, byte);
  }
  // A named token is one that a kToken node matches. These two methods consider only named tokens.
  // To follow any other token, pass its bytes to AfterByte().
  State AfterToken(State state, Token token);
  std::vector<Token> NamedTokens(State state) const;

  bool MayEnd(State state) const;
  // Returns a number of characters such that any plain text (as VocabularyIndex defines it) up to
  // that length may follow.
  uint32_t RoomForText(State state) const;
  // If the state is at a kSpace node, returns the most tokens of white space that may be spent
  // there.
  std::optional<uint32_t> MaxSpaceTokens(State state) const;

  Position Save(State state) const;
  State Load(const Position& position);

 private:
  static constexpr State kUnknown = -1;

  State Explore(State state, uint8_t byte);
  // Returns the state that holds every path which `pending` reaches without consuming input.
  State Close(std::vector<Path> pending);
  // Returns `path` after the node at which it stands, or nothing if the node's condition fails.
  std::optional<Path> Pass(Path path, const Grammar::Node& node);
  // Starts each rule of `calls` once, for all of its callers.
  void StartCalls(std::vector<std::pair<Grammar::NodeId, Path>> calls, std::vector<Path>& pending);
  State Intern(std::vector<Path> paths);

  const Grammar* grammar_;
  int64_t steps_left_;
  // Consecutive bytes that no node tells apart form one class, which shortens the rows of
  // `transitions_`.
  std::array<uint8_t, 256> class_of_{};
  size_t class_count_ = 0;

  SetInterner<uint32_t> marks_;
  SetInterner<Path> callers_;
  SetInterner<Path> states_;
  std::vector<State> transitions_;  // A row for each state, with an entry for each class.
  // A cache of Close() for single paths. It pays off because all the spellings of a character lead
  // to the same path.
  absl::flat_hash_map<Path, State> closures_;
};

}  // namespace rekindle
