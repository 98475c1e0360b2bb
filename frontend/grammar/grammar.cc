#include "frontend/grammar/grammar.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace rekindle {
namespace {

using NodeId = Grammar::NodeId;
using Kind = Grammar::Kind;

static_assert(sizeof(Grammar::Node) == 12);

// A topological sort over nodes. Link(user, used) says that `user` depends on `used`, and Need()
// says how many of its dependencies a node waits for. A node is released once that many of them
// have been released. A node that is never released lies on a cycle, or depends on one.
class Dependencies {
 public:
  explicit Dependencies(size_t count) : waiting_(count), last_link_(count, kNone) {}

  // Makes `user` wait for `count` more of the nodes that it is linked to.
  void Need(NodeId user, int count) { waiting_[user] += count; }
  void Link(NodeId user, NodeId used) {
    links_.push_back({user, last_link_[used]});
    last_link_[used] = links_.size() - 1;
  }

  bool ReleasesAll() {
    std::vector<NodeId> released;
    for (NodeId id = 0; id < waiting_.size(); ++id) {
      if (waiting_[id] == 0) released.push_back(id);
    }
    for (size_t i = 0; i < released.size(); ++i) {
      for (uint32_t link = last_link_[released[i]]; link != kNone; link = links_[link].earlier) {
        if (--waiting_[links_[link].user] == 0) released.push_back(links_[link].user);
      }
    }
    return released.size() == waiting_.size();
  }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  // The links to each node form a linked list, from `last_link_` through `earlier`.
  struct ListedLink {
    NodeId user;
    uint32_t earlier;
  };

  std::vector<int> waiting_;
  std::vector<uint32_t> last_link_;
  std::vector<ListedLink> links_;
};

bool HasTwoLinks(const Grammar::Node& node) {
  return node.kind == Kind::kEither || node.kind == Kind::kCall;
}

}  // namespace

StatusOr<Grammar> Grammar::Decode(std::string_view bytes) {
  const size_t count = bytes.size() / sizeof(Node);
  if (count == 0 || count > kMaxNodes || bytes.size() % sizeof(Node) != 0) {
    return InvalidArgument("the grammar has {} bytes, which is no valid size", bytes.size());
  }
  Grammar grammar;
  grammar.bytes_ = bytes;
  for (NodeId id = 0; id < count; ++id) {
    const Node node = grammar[id];
    if (node.kind > Kind::kIfRoomForText || node.next >= count || node.low > node.high ||
        (HasTwoLinks(node) && node.other >= count) ||
        (id == kReturn && node.kind != Kind::kReturn)) {
      return InvalidArgument("the grammar has a malformed node");
    }
  }
  const Status status = grammar.Finish(grammar.start());
  if (!status.ok()) return InvalidArgument("the grammar {}", Message(status));
  return grammar;
}

NodeId Grammar::Bytes(uint8_t low, uint8_t high, NodeId next) {
  return Add({.kind = Kind::kBytes, .low = low, .high = high, .next = next});
}

NodeId Grammar::Text(std::string_view text, NodeId next) {
  for (auto byte = text.rbegin(); byte != text.rend(); ++byte) next = Bytes(*byte, *byte, next);
  return next;
}

// Builds a trie, so that a matcher follows one path instead of one for each text.
NodeId Grammar::AnyText(std::vector<std::string> texts, NodeId next) {
  std::ranges::sort(texts);
  // ways[i] holds the parts that may follow the first i bytes of the previous text.
  std::vector<std::vector<NodeId>> ways(1);
  std::string_view before;
  const auto close_down_to = [&](size_t length) {
    while (ways.size() > length + 1) {
      const NodeId rest = AnyOf(ways.back());
      ways.pop_back();
      ways.back().push_back(Text(before.substr(ways.size() - 1, 1), rest));
    }
  };
  for (const std::string& text : texts) {
    close_down_to(std::ranges::mismatch(text, before).in1 - text.begin());
    // A text this long cannot fit. Adding it directly fills the grammar, so that Finish() fails.
    if (text.size() > kMaxNodes) return Text(text, next);
    ways.resize(text.size() + 1);
    ways.back().push_back(next);
    before = text;
  }
  close_down_to(0);
  return AnyOf(ways[0]);
}

NodeId Grammar::OneToken(Token token, NodeId next) {
  return Add({.kind = Kind::kToken, .next = next, .other = static_cast<uint32_t>(token)});
}

NodeId Grammar::Call(NodeId rule, NodeId next) {
  return Add({.kind = Kind::kCall, .next = next, .other = rule});
}

NodeId Grammar::Either(NodeId first, NodeId second) {
  return Add({.kind = Kind::kEither, .next = first, .other = second});
}

NodeId Grammar::AnyOf(std::span<const NodeId> parts) {
  NodeId all = parts.back();
  for (size_t i = parts.size() - 1; i-- > 0;) all = Either(parts[i], all);
  return all;
}

NodeId Grammar::Declare() { return Either(kReturn, kReturn); }

NodeId Grammar::Define(NodeId declared, NodeId part) {
  Set(declared, {.kind = Kind::kEither, .next = part, .other = part});
  return declared;
}

NodeId Grammar::Space(uint32_t max_tokens, NodeId next) {
  return Add({.kind = Kind::kSpace, .next = next, .other = max_tokens});
}

NodeId Grammar::Count(uint32_t limit, NodeId next) {
  return Add({.kind = Kind::kCount, .next = next, .other = limit});
}

NodeId Grammar::IfBelow(uint32_t count, NodeId next) {
  return Add({.kind = Kind::kIfBelow, .next = next, .other = count});
}

NodeId Grammar::IfAtLeast(uint32_t count, NodeId next) {
  return Add({.kind = Kind::kIfAtLeast, .next = next, .other = count});
}

NodeId Grammar::IfRoomForText(uint32_t count, NodeId next) {
  return Add({.kind = Kind::kIfRoomForText, .next = next, .other = count});
}

NodeId Grammar::Mark(uint32_t mark, NodeId next) {
  return Add({.kind = Kind::kMark, .next = next, .other = mark});
}

NodeId Grammar::UnlessMarked(uint32_t mark, NodeId next) {
  return Add({.kind = Kind::kUnlessMarked, .next = next, .other = mark});
}

NodeId Grammar::IfMarked(std::span<const NodeId> rules, NodeId next) {
  const NodeId id =
      Add({.kind = Kind::kIfMarked, .next = next, .other = static_cast<uint32_t>(rules.size())});
  for (const NodeId rule : rules) prerequisites_.emplace_back(id, rule);
  return id;
}

Status Grammar::Finish(NodeId start) {
  if (full()) return InvalidArgument("is too large: it needs over {} grammar nodes", kMaxNodes);
  Set(kReturn, {.next = start});
  if (LoopsWithoutInput()) return InvalidArgument("refers to itself with nothing in between");
  if (HasDeadEnd()) return InvalidArgument("has a part that must contain itself without end");
  prerequisites_.clear();
  prerequisites_.shrink_to_fit();
  bytes_.shrink_to_fit();
  return OkStatus();
}

NodeId Grammar::Add(Node node) {
  if (full()) return kReturn;
  bytes_.append(reinterpret_cast<const char*>(&node), sizeof(Node));
  return size() - 1;
}

void Grammar::Set(NodeId id, Node node) {
  std::memcpy(&bytes_[id * sizeof(Node)], &node, sizeof(Node));
}

bool Grammar::LoopsWithoutInput() const {
  Dependencies before_input(size());
  for (NodeId id = 0; id < size(); ++id) {
    const Node node = (*this)[id];
    if (node.kind <= Kind::kToken) continue;
    before_input.Need(id, node.kind == Kind::kEither ? 2 : 1);
    if (HasTwoLinks(node)) before_input.Link(id, node.other);
    if (node.kind != Kind::kCall) before_input.Link(id, node.next);
  }
  return !before_input.ReleasesAll();
}

bool Grammar::HasDeadEnd() const {
  Dependencies to_end(size());
  for (NodeId id = 0; id < size(); ++id) {
    const Node node = (*this)[id];
    if (node.kind == Kind::kReturn) continue;
    to_end.Need(id, node.kind == Kind::kCall ? 2 : 1);
    to_end.Link(id, node.next);
    if (HasTwoLinks(node)) to_end.Link(id, node.other);
  }
  for (const auto& [id, rule] : prerequisites_) {
    to_end.Need(id, 1);
    to_end.Link(id, rule);
  }
  return !to_end.ReleasesAll();
}

}  // namespace rekindle
