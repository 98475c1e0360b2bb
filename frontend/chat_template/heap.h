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

// Owns every value that one rendering creates, until the rendering ends, and enforces its limits on
// steps, memory and depth. An operation whose result can grow by more than a constant factor builds
// it with Append() or Push(), which fail at a limit. Other allocations are only counted, and make
// the next Step() fail. Not thread-safe.
class Heap {
 public:
  static constexpr size_t kMaxTextBytes = size_t{64} << 20;
  static constexpr int kMaxDepth = 1000;

  // Counts one level of recursion while it lives. Every recursive function holds a Level and then
  // calls Step(), which checks the depth.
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

  // Counts the steps of one pass over `size_bytes` of text.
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

  // If `left` reaches the end of its buffer, these append `right` in the buffer's spare capacity
  // and do not copy `left`. So a template that gathers the conversation with `ns.all = ns.all +
  // more` takes linear time.
  StatusOr<Text> Concatenate(const Text& left, const Text& right);
  StatusOr<List> Concatenate(const List& left, const List& right);

 private:
  Status LimitReached() const;

  // Appends `from` to `to`. It counts the memory that records the authors; the caller counts the
  // text.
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
