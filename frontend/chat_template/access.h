// Reading the parts of a value, by Jinja's rules: what is missing is undefined, and reading a part
// of something undefined is an error.
#pragma once

#include <span>

#include "core/base/status.h"
#include "frontend/chat_template/heap.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// `object.name`, which prefers a method to a key.
StatusOr<Value> GetAttribute(const Value& object, std::string_view name);

// `object[key]`, which prefers a key to a method.
StatusOr<Value> GetItem(Heap& heap, const Value& object, const Value& key);

// `object[start:stop:step]`, with none for what is left out.
StatusOr<Value> GetSlice(Heap& heap, const Value& object, const Value& start, const Value& stop,
                         const Value& step);

// What a loop over `value` visits. Uses up a generator.
StatusOr<std::span<const Value>> Iterate(Heap& heap, const Value& value);

// keys(), values() or items(), as `type` says.
StatusOr<List> ViewOf(Heap& heap, const Dict& dict, List::Type type);

StatusOr<int64_t> Length(Heap& heap, const Value& value);

}  // namespace rekindle::jinja
