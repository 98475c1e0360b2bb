// Comparisons and arithmetic on template values, with Python's semantics.
#pragma once

#include <utility>
#include <vector>

#include "core/base/status.h"
#include "frontend/chat_template/heap.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

enum class Operator {
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kJoin,  // Jinja's `~`, which concatenates its operands as strings.
};

// `op` must be one of the comparisons, from kEqual to kNotIn.
StatusOr<bool> Compare(Heap& heap, Operator op, const Value& left, const Value& right);

// `op` must be from kAdd to kJoin. An integer result that needs more than 64 bits is an error.
StatusOr<Value> Calculate(Heap& heap, Operator op, const Value& left, const Value& right);

// Sorts `pairs` by their first values. The sort is stable.
Status SortByKey(Heap& heap, std::vector<std::pair<Value, Value>>& pairs, bool reverse);

}  // namespace rekindle::jinja
