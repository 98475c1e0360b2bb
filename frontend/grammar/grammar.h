// A context-free grammar over bytes, which constrains what a model may generate. It is stored as a
// graph of nodes, in which one rule may call another.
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

// A grammar is built from back to front. Each method adds a "part", a subgraph that matches
// something and then continues at the node `next`, and returns the part's first node. A "rule" is a
// part that continues at kReturn, so that it can be called. A rule must not match the empty text.
//
// Each call of a rule has its own counter, which starts at 0, and its own set of numbered marks,
// which starts empty. They express "at most 1,000 items" and "each property once, in any order"
// without a node for each count or each order.
//
// One thread builds a grammar. After Finish() it does not change, and any number of threads may
// read it.
class Grammar {
 public:
  using NodeId = uint32_t;

  // The numbers and the layout of a Node are part of the cluster protocol.
  enum class Kind : uint16_t {
    kReturn = 0,  // Returns from a rule. In the outermost rule, it ends the text.
    kBytes = 1,   // Matches one byte from `low` to `high`.
    kToken = 2,   // Matches the token `other`, even if it is special.
    kEither = 3,  // Continues at either `next` or `other`.
    kCall = 4,    // Matches the rule at `other`.
    // Matches any white space, or none. A model may spend at most `other` tokens that are only
    // white space here, since it could otherwise write white space for ever.
    kSpace = 5,
    kCount = 6,          // Adds 1 to the counter, unless it has reached `other`.
    kIfBelow = 7,        // Continues only if the counter is below `other`.
    kIfAtLeast = 8,      // Continues only if the counter is at least `other`.
    kMark = 9,           // Sets the mark `other`.
    kUnlessMarked = 10,  // Continues only if the mark `other` is not set.
    kIfMarked = 11,      // Continues only if every mark below `other` is set.
    // Works like kIfBelow. It also promises that what follows matches any plain text (as
    // VocabularyIndex defines it) of up to `other` minus the counter characters. Tokens of such
    // text can then be allowed without being tried one by one.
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

  // Checks and decodes what Encode() returned. The result needs no call of Finish().
  static StatusOr<Grammar> Decode(std::string_view bytes);
  const std::string& Encode() const { return bytes_; }

  NodeId Bytes(uint8_t low, uint8_t high, NodeId next);
  NodeId Text(std::string_view text, NodeId next);
  // Matches any one of `texts`, which must not be an empty list.
  NodeId AnyText(std::vector<std::string> texts, NodeId next);
  NodeId OneToken(Token token, NodeId next);
  NodeId Call(NodeId rule, NodeId next);
  NodeId Either(NodeId first, NodeId second);
  // Matches any one of `parts`, which must not be empty.
  NodeId AnyOf(std::span<const NodeId> parts);
  // Declare() returns a placeholder node that other parts can lead to before Define() says what it
  // matches. Loops and recursion need this.
  NodeId Declare();
  NodeId Define(NodeId declared, NodeId part);

  // Each of these adds one node of the Kind of the same name.
  NodeId Space(uint32_t max_tokens, NodeId next);
  NodeId Count(uint32_t limit, NodeId next);
  NodeId IfBelow(uint32_t count, NodeId next);
  NodeId IfAtLeast(uint32_t count, NodeId next);
  NodeId IfRoomForText(uint32_t count, NodeId next);
  NodeId Mark(uint32_t mark, NodeId next);
  NodeId UnlessMarked(uint32_t mark, NodeId next);
  // Continues only if a mark is set for each of `rules`. The caller promises to set mark i only
  // after `rules[i]` has matched, which Finish() uses in its search for dead ends.
  NodeId IfMarked(std::span<const NodeId> rules, NodeId next);

  // Once the grammar is full, nothing more is added and Finish() fails.
  bool full() const { return size() > kMaxNodes; }

  // Sets the start node, and checks that every prefix that the grammar accepts can be completed.
  // The check assumes that the conditions on counters and marks never block every way forward. An
  // error's message has no subject, as in "is too large", so that the caller can supply one.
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
  // Pairs of a kIfMarked node and a rule that must match before it. Finish() frees them.
  std::vector<std::pair<NodeId, NodeId>> prerequisites_;
};

}  // namespace rekindle
