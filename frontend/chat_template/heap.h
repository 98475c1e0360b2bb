#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "frontend/chat_template/render_limits.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// Owns all that one rendering makes, until it ends, and holds it to its limits. Whatever can grow
// by more than a constant factor in one operation does so through Append or Push, which fail at a
// limit; other costs are noted, and fail the next Step.
class Heap {
 public:
  static constexpr size_t kMaxTextBytes = size_t{64} << 20;
  static constexpr int kMaxDepth = 1000;

  // Every recursive function holds one, and then calls Step.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) { ++heap_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  explicit Heap(const RenderLimits& limits = {}) : limits_(limits) {}

  Status Step(size_t count = 1) {
    steps_ += count;
    const bool within =
        steps_ <= limits_.steps && bytes_ <= limits_.memory_bytes && depth_ <= kMaxDepth;
    return within ? OkStatus() : LimitReached();
  }

  // The steps of one pass over so much text.
  Status Scan(size_t size_bytes) { return Step(1 + size_bytes / 32); }

  Status Append(AuthoredText& text, const Text& more);
  Status Push(std::vector<Value>& items, const Value& item);
  Status Set(Dict& dict, const Value& key, const Value& value);

  Text NewText(AuthoredText text);
  List NewList(std::vector<Value> items, List::Type type = List::Type::kList);
  Generator* NewGenerator(std::vector<Value> items);
  Dict* NewDict() { return New(dicts_); }
  Loop* NewLoop() { return New(loops_); }
  const Macro* NewMacro(const Statement& definition, std::shared_ptr<const Scope> scope);

  // Both write into the spare room after `left` when it ends its buffer, so a template that
  // gathers the conversation with `ns.all = ns.all + more` takes linear time.
  StatusOr<Text> Concatenate(const Text& left, const Text& right);
  StatusOr<List> Concatenate(const List& left, const List& right);

 private:
  Status LimitReached() const;

  // Counts the memory for the authors, but not for the bytes.
  void Copy(const Text& from, AuthoredText& to);

  template <typename T>
  T* New(std::deque<T>& pool) {
    bytes_ += sizeof(T);
    return &pool.emplace_back();
  }

  const RenderLimits limits_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
  int depth_ = 0;

  // A text or list never grows past its capacity, so views of it stay valid.
  std::deque<AuthoredText> texts_;
  std::deque<std::vector<Value>> lists_;
  std::deque<Dict> dicts_;
  std::deque<Generator> generators_;
  std::deque<Loop> loops_;
  std::deque<Macro> macros_;
};

}  // namespace rekindle::jinja
