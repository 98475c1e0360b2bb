// A language of byte strings, as a network of nodes in which a rule may call another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/token.h"

namespace rekindle {

// A grammar is built from back to front: each method adds a part that goes on at `next`, and
// returns the part's first node. A rule is a part that ends at kReturn. It must not match the empty
// text.
//
// Each call of a rule has its own counter, which starts at 0, and its own set of numbered marks,
// which starts empty. They express "at most 1,000 items" and "each property once, in any order"
// without a node for each count or order.
class Grammar {
 public:
  using NodeId = uint32_t;

  // The numbers and the layout of a Node are part of the cluster protocol.
  enum class Kind : uint16_t {
    kReturn = 0,  // Ends a rule, or else the text.
    kBytes = 1,   // Matches one byte from `low` to `high`.
    kToken = 2,   // Matches the token `other`, even if it is special.
    kEither = 3,  // Goes on at `next` or at `other`.
    kCall = 4,    // Matches the rule at `other`.
    // Matches any white space, or none. A model may spend at most `other` tokens of nothing but
    // white space here, or it could write nothing else for ever.
    kSpace = 5,
    kCount = 6,          // Adds 1 to the counter, unless that has reached `other`.
    kIfBelow = 7,        // Goes on only if the counter is below `other`.
    kIfAtLeast = 8,      // Goes on only if the counter is at least `other`.
    kMark = 9,           // Sets the mark `other`.
    kUnlessMarked = 10,  // Goes on only if the mark `other` is not set.
    kIfMarked = 11,      // Goes on only if every mark below `other` is set.
    // As kIfBelow, and promises that what follows matches any plain text (see VocabularyIndex) of
    // up to `other` minus the counter characters. A mask then need not try such tokens one by one.
    kIfRoomForText = 12,
  };
  struct Node {
    Kind kind = Kind::kReturn;
    uint8_t low = 0;
    uint8_t high = 0;
    NodeId next = 0;
    uint32_t other = 0;
  };

  static constexpr NodeId kReturn = 0;
  static constexpr size_t kMaxNodes = size_t{1} << 18;
  static constexpr std::string_view kSpaceBytes = " \t\n\r";

  // The result is finished.
  static StatusOr<Grammar> Decode(std::string_view bytes);
  const std::string& Encode() const { return bytes_; }

  NodeId Bytes(uint8_t low, uint8_t high, NodeId next);
  NodeId Text(std::string_view text, NodeId next);
  // Any one of `texts`, of which there is at least one.
  NodeId AnyText(std::vector<std::string> texts, NodeId next);
  NodeId OneToken(Token token, NodeId next);
  NodeId Call(NodeId rule, NodeId next);
  NodeId Either(NodeId first, NodeId second);
  // There is at least one.
  NodeId AnyOf(std::span<const NodeId> parts);
  // For loops and recursion: a node that others can lead to before Define() gives it its part.
  NodeId Declare();
  NodeId Define(NodeId declared, NodeId part);

  // Each of these adds one node of the kind that has its name.
  NodeId Space(uint32_t max_tokens, NodeId next);
  NodeId Count(uint32_t limit, NodeId next);
  NodeId IfBelow(uint32_t count, NodeId next);
  NodeId IfAtLeast(uint32_t count, NodeId next);
  NodeId IfRoomForText(uint32_t count, NodeId next);
  NodeId Mark(uint32_t mark, NodeId next);
  NodeId UnlessMarked(uint32_t mark, NodeId next);
  // The mark i is set only after `rules[i]` has matched, which Finish() takes into account.
  NodeId IfMarked(std::span<const NodeId> rules, NodeId next);

  // Once the grammar is full, nothing more is added and Finish() fails.
  bool full() const { return size() > kMaxNodes; }

  // Sets the start, and checks that every text that can begin can also end, provided that the
  // conditions on counters and marks always leave a way on. An error's message is a predicate, such
  // as "is too large".
  Status Finish(NodeId start);

  NodeId start() const { return (*this)[kReturn].next; }
  size_t size() const { return bytes_.size() / sizeof(Node); }
  Node operator[](NodeId id) const {
    Node node;
    std::memcpy(&node, &bytes_[id * sizeof(Node)], sizeof(Node));
    return node;
  }

 private:
  NodeId Add(Node node);
  void Set(NodeId id, Node node);
  bool LoopsWithoutInput() const;
  bool HasDeadEnd() const;

  // The nodes are kept in their encoded form, so that sending a grammar needs no second copy.
  std::string bytes_ = std::string(sizeof(Node), '\0');
  // Each kIfMarked node with each rule that it waits for. Finish() frees them.
  std::vector<std::pair<NodeId, NodeId>> prerequisites_;
};

}  // namespace rekindle
