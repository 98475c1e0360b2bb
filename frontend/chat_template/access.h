// Attribute access, indexing, slicing and iteration, by Jinja's rules. A missing part is undefined,
// and reading a part of an undefined value is an error.
#pragma once

#include <span>

#include "core/base/status.h"
#include "frontend/chat_template/heap.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// Evaluates `object.name`. A method of that name wins over a dict's key.
StatusOr<Value> GetAttribute(const Value& object, std::string_view name);

// Evaluates `object[key]`. A dict's key wins over a method of that name.
StatusOr<Value> GetItem(Heap& heap, const Value& object, const Value& key);

// Evaluates `object[start:stop:step]`. Pass None for a part that the template leaves out.
StatusOr<Value> GetSlice(Heap& heap, const Value& object, const Value& start, const Value& stop,
                         const Value& step);

// Returns the items that a loop over `value` visits. A generator is empty afterwards.
StatusOr<std::span<const Value>> Iterate(Heap& heap, const Value& value);

// Returns the dict's keys(), values() or items(), as `type` says.
StatusOr<List> ViewOf(Heap& heap, const Dict& dict, List::Type type);

StatusOr<int64_t> Length(Heap& heap, const Value& value);

}  // namespace rekindle::jinja
