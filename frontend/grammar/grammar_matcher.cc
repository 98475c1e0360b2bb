#include "frontend/grammar/grammar_matcher.h"

#include <algorithm>
#include <bitset>

namespace rekindle {
namespace {

using Kind = Grammar::Kind;

// The cost of each kind of work, in steps. A step is about 10 ns, or about 10 bytes of memory that
// stay allocated.
constexpr int kStepsPerState = 64;
constexpr int kStepsPerVisit = 4;
constexpr int kScannedPathsPerStep = 2;
// The most paths that the search for one state may visit, which bounds the memory of that search.
constexpr size_t kMaxVisits = size_t{1} << 17;

}  // namespace

size_t GrammarMatcher::Position::size_bytes() const {
  size_t bytes = paths.size() * sizeof(Path) + ends.size() * sizeof(uint32_t);
  for (const auto& set : marks) bytes += sizeof(set) + set.size() * sizeof(uint32_t);
  return bytes;
}

GrammarMatcher::GrammarMatcher(const Grammar& grammar, int64_t steps)
    : grammar_(&grammar), steps_left_(steps) {
  std::bitset<256> ends_class;
  const auto separate = [&](uint8_t low, uint8_t high) {
    if (low > 0) ends_class[low - 1] = true;
    ends_class[high] = true;
  };
  separate(0, 255);
  for (const char byte : Grammar::kSpaceBytes) separate(byte, byte);
  for (Grammar::NodeId id = 0; id < grammar.size(); ++id) {
    if (grammar[id].kind == Kind::kBytes) separate(grammar[id].low, grammar[id].high);
  }
  for (size_t byte = 0; byte < 256; ++byte) {
    class_of_[byte] = class_count_;
    class_count_ += ends_class[byte];
  }
  transitions_.assign(class_count_, kRejected);
}

size_t GrammarMatcher::size_bytes() const {
  return marks_.size_bytes() + callers_.size_bytes() + states_.size_bytes() +
         transitions_.capacity() * sizeof(State) +
         closures_.capacity() * sizeof(decltype(closures_)::value_type);
}

GrammarMatcher::State GrammarMatcher::Start() { return Close({Path{.node = grammar_->start()}}); }

GrammarMatcher::State GrammarMatcher::AfterToken(State state, Token token) {
  std::vector<Path> next;
  steps_left_ -= std::ssize(states_[state]) / kScannedPathsPerStep;
  for (const Path& path : states_[state]) {
    const Grammar::Node node = (*grammar_)[path.node];
    if (node.kind == Kind::kToken && std::cmp_equal(node.other, token)) {
      next.push_back(*Pass(path, node));
    }
  }
  return Close(std::move(next));
}

std::vector<Token> GrammarMatcher::NamedTokens(State state) const {
  std::vector<Token> tokens;
  for (const Path& path : states_[state]) {
    const Grammar::Node node = (*grammar_)[path.node];
    if (node.kind == Kind::kToken) tokens.push_back(static_cast<Token>(node.other));
  }
  return tokens;
}

bool GrammarMatcher::MayEnd(State state) const {
  return std::ranges::any_of(states_[state], [this](const Path& path) {
    return (*grammar_)[path.node].kind == Kind::kReturn;
  });
}

uint32_t GrammarMatcher::RoomForText(State state) const {
  uint32_t room = 0;
  for (const Path& path : states_[state]) {
    const Grammar::Node node = (*grammar_)[path.node];
    if (node.kind == Kind::kIfRoomForText) room = std::max(room, node.other - path.count);
  }
  return room;
}

std::optional<uint32_t> GrammarMatcher::MaxSpaceTokens(State state) const {
  std::optional<uint32_t> most;
  for (const Path& path : states_[state]) {
    const Grammar::Node node = (*grammar_)[path.node];
    if (node.kind == Kind::kSpace) most = std::max(most.value_or(0), node.other);
  }
  return most;
}

GrammarMatcher::Position GrammarMatcher::Save(State state) const {
  // Finds the sets of callers that the state needs. A set refers only to sets with lower ids.
  std::vector<uint32_t> needed = {0};
  absl::flat_hash_set<uint32_t> found = {0};
  const auto find_callers = [&](std::span<const Path> paths) {
    for (const Path& path : paths) {
      if (found.insert(path.callers).second) needed.push_back(path.callers);
    }
  };
  find_callers(states_[state]);
  for (size_t i = 0; i < needed.size(); ++i) find_callers(callers_[needed[i]]);
  std::ranges::sort(needed);

  Position position;
  absl::flat_hash_map<uint32_t, uint32_t> mark_ids;
  const auto append = [&](std::span<const Path> paths) {
    for (Path path : paths) {
      const auto [entry, is_new] = mark_ids.try_emplace(path.marks, position.marks.size());
      if (is_new) position.marks.emplace_back(marks_[path.marks].begin(), marks_[path.marks].end());
      path.marks = entry->second;
      path.callers = std::ranges::lower_bound(needed, path.callers) - needed.begin();
      position.paths.push_back(path);
    }
    position.ends.push_back(position.paths.size());
  };
  for (const uint32_t id : needed) append(callers_[id]);
  append(states_[state]);
  return position;
}

GrammarMatcher::State GrammarMatcher::Load(const Position& position) {
  std::vector<uint32_t> mark_ids;
  for (const auto& set : position.marks) mark_ids.push_back(marks_.Intern(set));
  std::vector<uint32_t> caller_ids;
  for (size_t next = 0;;) {
    std::vector<Path> paths;
    for (; next < position.ends[caller_ids.size()]; ++next) {
      const Path& path = position.paths[next];
      paths.push_back({path.node, path.count, mark_ids[path.marks], caller_ids[path.callers]});
    }
    if (caller_ids.size() + 1 == position.ends.size()) return Intern(std::move(paths));
    caller_ids.push_back(callers_.Intern(std::move(paths)));
  }
}

// Computes and stores the transition from `state` on `byte`. It stores the same transition for the
// neighbouring bytes that none of the state's paths tells apart from `byte`.
GrammarMatcher::State GrammarMatcher::Explore(State state, uint8_t byte) {
  steps_left_ -= 1 + std::ssize(states_[state]) / kScannedPathsPerStep;
  if (exhausted()) return kRejected;
  int low = 0;
  int high = 255;
  // Returns whether `byte` is in the range from `first` to `last`, and narrows [low, high] to the
  // bytes for which the result is the same.
  const auto is_within = [&](int first, int last) {
    if (byte < first) high = std::min(high, first - 1);
    if (byte > last) low = std::max(low, last + 1);
    if (byte < first || byte > last) return false;
    low = std::max(low, first);
    high = std::min(high, last);
    return true;
  };
  std::vector<Path> next;
  for (const Path& path : states_[state]) {
    const Grammar::Node node = (*grammar_)[path.node];
    if (node.kind == Kind::kBytes && is_within(node.low, node.high)) {
      next.push_back(*Pass(path, node));
    } else if (node.kind == Kind::kSpace) {
      for (const char space : Grammar::kSpaceBytes) {
        if (is_within(space, space)) next.push_back(path);
      }
    }
  }
  State after = kRejected;
  if (next.size() == 1) {
    const auto [entry, is_new] = closures_.try_emplace(next[0]);
    if (is_new) entry->second = Close(std::move(next));
    after = entry->second;
  } else {
    after = Close(std::move(next));
  }
  std::fill_n(&transitions_[state * class_count_ + class_of_[low]],
              class_of_[high] - class_of_[low] + 1, after);
  return after;
}

GrammarMatcher::State GrammarMatcher::Close(std::vector<Path> pending) {
  if (pending.empty()) return kRejected;
  absl::flat_hash_set<Path> visited;
  std::vector<Path> paths;
  std::vector<std::pair<Grammar::NodeId, Path>> calls;
  while (!pending.empty() || !calls.empty()) {
    // Calls are started only when no other path is pending, so that as many as possible are shared.
    if (pending.empty()) StartCalls(std::exchange(calls, {}), pending);
    steps_left_ -= kStepsPerVisit;
    if (visited.size() > kMaxVisits) steps_left_ = -1;
    if (exhausted()) return kRejected;

    const Path path = pending.back();
    pending.pop_back();
    const Grammar::Node node = (*grammar_)[path.node];
    if (node.kind == Kind::kBytes || node.kind == Kind::kToken) {
      paths.push_back(path);
    } else if (!visited.insert(path).second) {
      continue;
    } else if (node.kind == Kind::kReturn) {
      if (path.callers == 0) paths.push_back(path);
      steps_left_ -= std::ssize(callers_[path.callers]);
      pending.insert(pending.end(), callers_[path.callers].begin(), callers_[path.callers].end());
    } else if (node.kind == Kind::kCall && node.next == Grammar::kReturn) {
      // A call at a rule's end returns straight to that rule's callers.
      pending.push_back({.node = node.other, .callers = path.callers});
    } else if (node.kind == Kind::kCall) {
      calls.emplace_back(node.other, *Pass(path, node));
    } else if (const std::optional<Path> next = Pass(path, node)) {
      pending.push_back(*next);
      if (node.kind == Kind::kEither) {
        pending.push_back({node.other, path.count, path.marks, path.callers});
      }
      if (node.kind == Kind::kSpace || node.kind == Kind::kIfRoomForText) paths.push_back(path);
    }
  }
  return Intern(std::move(paths));
}

std::optional<GrammarMatcher::Path> GrammarMatcher::Pass(Path path, const Grammar::Node& node) {
  const std::span<const uint32_t> marks = marks_[path.marks];
  bool holds = true;
  switch (node.kind) {
    case Kind::kCount:
      if (path.count < node.other) ++path.count;
      break;
    case Kind::kIfBelow:
    case Kind::kIfRoomForText:
      holds = path.count < node.other;
      break;
    case Kind::kIfAtLeast:
      holds = path.count >= node.other;
      break;
    case Kind::kMark: {
      steps_left_ -= 2 * kStepsPerVisit + std::ssize(marks);
      std::vector<uint32_t> more(marks.begin(), marks.end());
      more.insert(std::ranges::lower_bound(more, node.other), node.other);
      path.marks = marks_.Intern(std::move(more));
      break;
    }
    case Kind::kUnlessMarked:
      holds = !std::ranges::binary_search(marks, node.other);
      break;
    case Kind::kIfMarked:
      holds = std::ranges::lower_bound(marks, node.other) - marks.begin() == node.other;
      break;
    default:
      break;
  }
  if (!holds) return std::nullopt;
  // The counter and the marks are dropped at the end of their rule, so that equal paths merge.
  if (node.next == Grammar::kReturn) return Path{.callers = path.callers};
  path.node = node.next;
  return path;
}

void GrammarMatcher::StartCalls(std::vector<std::pair<Grammar::NodeId, Path>> calls,
                                std::vector<Path>& pending) {
  std::sort(calls.begin(), calls.end());
  for (size_t i = 0; i < calls.size();) {
    const Grammar::NodeId rule = calls[i].first;
    std::vector<Path> callers;
    for (; i < calls.size() && calls[i].first == rule; ++i) callers.push_back(calls[i].second);
    steps_left_ -= 2 * kStepsPerVisit;
    pending.push_back({.node = rule, .callers = callers_.Intern(std::move(callers))});
  }
}

GrammarMatcher::State GrammarMatcher::Intern(std::vector<Path> paths) {
  steps_left_ -= kStepsPerVisit * std::ssize(paths);
  const size_t known_states = states_.size();
  const uint32_t state = states_.Intern(std::move(paths));
  if (state == known_states) {
    steps_left_ -= kStepsPerState;
    transitions_.resize(transitions_.size() + class_count_, kUnknown);
  }
  return static_cast<State>(state);
}

}  // namespace rekindle
