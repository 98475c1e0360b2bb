#include "frontend/chat_template/heap.h"

#include <utility>

#include "core/base/units.h"

namespace rekindle::jinja {
namespace {

// An estimate of the memory for a dict's entry and for its node in the dict's index.
constexpr size_t kDictEntryBytes = 2 * sizeof(Dict::Entry);

Status CheckTextSize(size_t size_bytes) {
  if (size_bytes <= Heap::kMaxTextBytes) return OkStatus();
  return InvalidArgument("the text is longer than {} MiB", Heap::kMaxTextBytes >> 20);
}

template <typename Buffer, typename T>
bool CanExtend(const Buffer& buffer, const T* end, size_t more) {
  return end == buffer.data() + buffer.size() && more <= buffer.capacity() - buffer.size();
}

}  // namespace

Status Heap::LimitReached() const {
  if (depth_ > kMaxDepth) return InvalidArgument("nested more than {} levels deep", kMaxDepth);
  if (steps_ > limits_.steps)
    return InvalidArgument("rendering takes more than {} steps", limits_.steps);
  return InvalidArgument("rendering takes more than {} of memory",
                         FormatSize(static_cast<int64_t>(limits_.memory_bytes)));
}

void Heap::Copy(const Text& from, AuthoredText& to) {
  const size_t before = to.overhead_bytes();
  from.ForEachRun([&](std::string_view run, Author author) { to.Append(run, author); });
  bytes_ += to.overhead_bytes() - before;
}

Status Heap::Append(AuthoredText& text, const Text& more) {
  RETURN_IF_ERROR(CheckTextSize(text.text().size() + more.view.size()));
  bytes_ += more.view.size();
  RETURN_IF_ERROR(Step());
  Copy(more, text);
  return OkStatus();
}

Status Heap::Push(std::vector<Value>& items, const Value& item) {
  bytes_ += sizeof(Value);
  items.push_back(item);
  return Step();
}

Status Heap::Set(Dict& dict, const Value& key, const Value& value) {
  const size_t before = dict.entries().size();
  RETURN_IF_ERROR(dict.Set(key, value));
  bytes_ += (dict.entries().size() - before) * kDictEntryBytes;
  return Scan(key.is<Text>() ? key.as<Text>()->view.size() : 0);
}

Text Heap::NewText(AuthoredText text) {
  AuthoredText* buffer = New(texts_);
  *buffer = std::move(text);
  bytes_ += buffer->text().capacity();
  return {buffer->text(), buffer};
}

List Heap::NewList(std::vector<Value> items, List::Type type) {
  std::vector<Value>* buffer = New(lists_);
  *buffer = std::move(items);
  bytes_ += buffer->capacity() * sizeof(Value);
  return {buffer->data(), buffer->size(), buffer, type};
}

Generator* Heap::NewGenerator(std::vector<Value> items) {
  Generator* generator = New(generators_);
  generator->remaining = NewList(std::move(items)).items();
  return generator;
}

const Macro* Heap::NewMacro(const Statement& definition, std::shared_ptr<const Scope> scope) {
  bytes_ += sizeof(Scope) + scope->variables.capacity() * sizeof(scope->variables[0]);
  Macro* macro = New(macros_);
  *macro = {&definition, std::move(scope)};
  return macro;
}

StatusOr<Text> Heap::Concatenate(const Text& left, const Text& right) {
  const size_t size = left.view.size() + right.view.size();
  RETURN_IF_ERROR(CheckTextSize(size));
  if (left.buffer != nullptr &&
      CanExtend(left.buffer->text(), left.view.data() + left.view.size(), right.view.size())) {
    Copy(right, *left.buffer);
    return Text{{left.view.data(), size}, left.buffer};
  }
  AuthoredText joined;
  joined.Reserve(size + size / 2);
  Copy(left, joined);
  Copy(right, joined);
  return NewText(std::move(joined));
}

StatusOr<List> Heap::Concatenate(const List& left, const List& right) {
  const size_t size = left.size + right.size;
  List joined = left;
  if (left.buffer == nullptr || !CanExtend(*left.buffer, left.data + left.size, right.size)) {
    const size_t capacity = size + size / 2;
    if (bytes_ + capacity * sizeof(Value) > limits_.memory_bytes) return LimitReached();
    std::vector<Value> items;
    items.reserve(capacity);
    items.assign(left.data, left.data + left.size);
    joined = NewList(std::move(items), left.type);
  }
  for (const Value& item : right.items()) joined.buffer->push_back(item);
  joined.size = size;
  return joined;
}

}  // namespace rekindle::jinja
