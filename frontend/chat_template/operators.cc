#include "frontend/chat_template/operators.h"

#include <algorithm>
#include <cmath>

#include "frontend/chat_template/access.h"
#include "frontend/chat_template/printer.h"
#include "frontend/chat_template/text.h"

namespace rekindle::jinja {
namespace {

Status Mismatch(std::string_view verb, const Value& left, const Value& right) {
  if (left.is<Undefined>() || right.is<Undefined>()) {
    return WrongType(left.is<Undefined>() ? left : right, "an operand");
  }
  return InvalidArgument("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

bool AreListsOfOneType(const Value& left, const Value& right) {
  return left.is<List>() && right.is<List>() && left.as<List>()->type == right.as<List>()->type;
}

StatusOr<bool> Equal(Heap& heap, const Value& left, const Value& right);

// Returns how many leading items of the two lists are equal.
StatusOr<size_t> CommonPrefix(Heap& heap, const List& left, const List& right) {
  size_t count = 0;
  for (; count < std::min(left.size, right.size); ++count) {
    ASSIGN_OR_RETURN(const bool equal, Equal(heap, left.data[count], right.data[count]));
    if (!equal) break;
  }
  return count;
}

StatusOr<bool> EqualDicts(Heap& heap, const Dict& left, const Dict& right) {
  if (left.entries().size() != right.entries().size()) return false;
  for (const auto& [key, value] : left.entries()) {
    if (key.is<Text>()) RETURN_IF_ERROR(heap.Scan(key.as<Text>()->view.size()));
    const Value* other = right.Find(key);
    if (other == nullptr) return false;
    ASSIGN_OR_RETURN(const bool equal, Equal(heap, value, *other));
    if (!equal) return false;
  }
  return true;
}

StatusOr<bool> Equal(Heap& heap, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  RETURN_IF_ERROR(heap.Step());
  if (left.is<Text>() && right.is<Text>()) {
    const std::string_view a = left.as<Text>()->view;
    const std::string_view b = right.as<Text>()->view;
    if (a.size() == b.size()) RETURN_IF_ERROR(heap.Scan(a.size()));
    return a == b;
  }
  if (left.number()) return left.number() == right.number();
  if (AreListsOfOneType(left, right)) {
    if (left.as<List>()->size != right.as<List>()->size) return false;
    ASSIGN_OR_RETURN(const size_t common, CommonPrefix(heap, *left.as<List>(), *right.as<List>()));
    return common == left.as<List>()->size;
  }
  if (left.is<const Dict*>() && right.is<const Dict*>()) {
    return EqualDicts(heap, *left.pointer<const Dict>(), *right.pointer<const Dict>());
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return left.as<Namespace>()->attributes == right.as<Namespace>()->attributes;
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

StatusOr<std::partial_ordering> Order(Heap& heap, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  RETURN_IF_ERROR(heap.Step());
  if (left.number() && right.number()) return left.number() <=> right.number();
  if (left.is<Text>() && right.is<Text>()) {
    RETURN_IF_ERROR(heap.Scan(left.as<Text>()->view.size()));
    return left.as<Text>()->view <=> right.as<Text>()->view;
  }
  if (!AreListsOfOneType(left, right)) return Mismatch("compare", left, right);
  const List& a = *left.as<List>();
  const List& b = *right.as<List>();
  ASSIGN_OR_RETURN(const size_t common, CommonPrefix(heap, a, b));
  if (common == std::min(a.size, b.size)) return a.size <=> b.size;
  return Order(heap, a.data[common], b.data[common]);
}

StatusOr<bool> Contains(Heap& heap, const Value& container, const Value& item) {
  if (const auto* text = container.as<Text>()) {
    ASSIGN_OR_RETURN(const Text needle, ExpectText(item));
    RETURN_IF_ERROR(heap.Scan(text->view.size()));
    return Find(text->view, needle.view) != std::string_view::npos;
  }
  if (const auto* dict = container.pointer<const Dict>()) {
    if (item.is<Text>()) RETURN_IF_ERROR(heap.Scan(item.as<Text>()->view.size()));
    return dict->Find(item) != nullptr;
  }
  ASSIGN_OR_RETURN(const auto candidates, Iterate(heap, container));
  for (const Value& candidate : candidates) {
    ASSIGN_OR_RETURN(const bool equal, Equal(heap, candidate, item));
    if (equal) return true;
  }
  return false;
}

StatusOr<Value> CalculateReals(Operator op, double a, double b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op == Operator::kPower) return std::pow(a, b);
  if (b == 0) return InvalidArgument("division by zero");
  if (op == Operator::kDivide) return a / b;
  // In Python the remainder has the sign of the divisor.
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  if (op == Operator::kModulo) return std::copysign(remainder, b);
  return std::copysign(std::round((a - remainder) / b), a / b);
}

// Sets `result` to the power. Like the compiler's checked operations, returns true on overflow.
bool PowerOverflows(int64_t base, int64_t exponent, int64_t& result) {
  result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) return true;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
  }
  return false;
}

StatusOr<Value> CalculateIntegers(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (op == Operator::kAdd) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::kSubtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::kMultiply) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (op == Operator::kPower && b >= 0) {
    overflows = PowerOverflows(a, b, result);
  } else if (op == Operator::kPower || op == Operator::kDivide || b == 0) {
    return CalculateReals(op, static_cast<double>(a), static_cast<double>(b));
  } else if (b == -1) {  // Dividing the lowest integer by -1 would trap.
    overflows = op == Operator::kFloorDivide && __builtin_sub_overflow(0, a, &result);
  } else {
    const int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = op == Operator::kModulo ? a % b + borrow * b : a / b - borrow;
  }
  if (overflows) return InvalidArgument("an integer needs more than 64 bits");
  return result;
}

StatusOr<Text> EscapeHtml(Heap& heap, const Text& text) {
  if (text.markup) return text;
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::string_view kEscapes[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  AuthoredText escaped;
  for (const char& byte : text.view) {
    const size_t special = kSpecial.find(byte);
    const Text part = text.Part({&byte, 1});
    RETURN_IF_ERROR(heap.Append(
        escaped, special == std::string_view::npos ? part : part.ReplacedBy(kEscapes[special])));
  }
  return heap.NewText(std::move(escaped));
}

StatusOr<Value> AddTexts(Heap& heap, Text left, Text right) {
  const bool markup = left.markup || right.markup;
  if (markup) {
    ASSIGN_OR_RETURN(left, EscapeHtml(heap, left));
    ASSIGN_OR_RETURN(right, EscapeHtml(heap, right));
  }
  ASSIGN_OR_RETURN(Text sum, heap.Concatenate(left, right));
  sum.markup = markup;
  return sum;
}

StatusOr<Value> Repeat(Heap& heap, const Value& sequence, int64_t count) {
  if (!sequence.truthy()) return sequence;
  if (const auto* text = sequence.as<Text>()) {
    AuthoredText repeated;
    for (; count > 0; --count) RETURN_IF_ERROR(heap.Append(repeated, *text));
    return heap.NewText(std::move(repeated));
  }
  const List& list = *sequence.as<List>();
  std::vector<Value> repeated;
  for (; count > 0; --count) {
    for (const Value& item : list.items()) RETURN_IF_ERROR(heap.Push(repeated, item));
  }
  return heap.NewList(std::move(repeated), list.type);
}

bool IsRepeatable(const Value& value) { return value.is<Text>() || value.is<List>(); }

}  // namespace

StatusOr<bool> Compare(Heap& heap, Operator op, const Value& left, const Value& right) {
  if (op == Operator::kEqual || op == Operator::kNotEqual) {
    ASSIGN_OR_RETURN(const bool equal, Equal(heap, left, right));
    return equal == (op == Operator::kEqual);
  }
  if (op == Operator::kIn || op == Operator::kNotIn) {
    ASSIGN_OR_RETURN(const bool contained, Contains(heap, right, left));
    return contained == (op == Operator::kIn);
  }
  ASSIGN_OR_RETURN(const std::partial_ordering order, Order(heap, left, right));
  if (op == Operator::kLess) return std::is_lt(order);
  if (op == Operator::kLessOrEqual) return std::is_lteq(order);
  return op == Operator::kGreater ? std::is_gt(order) : std::is_gteq(order);
}

StatusOr<Value> Calculate(Heap& heap, Operator op, const Value& left, const Value& right) {
  if (op == Operator::kJoin) {
    ASSIGN_OR_RETURN(const Text head, ToText(heap, left));
    ASSIGN_OR_RETURN(const Text tail, ToText(heap, right));
    return heap.Concatenate(head, tail);
  }
  if (op == Operator::kAdd && left.is<Text>() && right.is<Text>()) {
    return AddTexts(heap, *left.as<Text>(), *right.as<Text>());
  }
  if (op == Operator::kAdd && AreListsOfOneType(left, right)) {
    return heap.Concatenate(*left.as<List>(), *right.as<List>());
  }
  const std::optional<int64_t> a = left.integer();
  const std::optional<int64_t> b = right.integer();
  if (a && b) return CalculateIntegers(op, *a, *b);
  if (op == Operator::kMultiply && b && IsRepeatable(left)) return Repeat(heap, left, *b);
  if (op == Operator::kMultiply && a && IsRepeatable(right)) return Repeat(heap, right, *a);
  const std::optional<long double> x = left.number();
  const std::optional<long double> y = right.number();
  if (x && y && (left.is<double>() || right.is<double>())) {
    return CalculateReals(op, static_cast<double>(*x), static_cast<double>(*y));
  }
  return Mismatch(op == Operator::kAdd ? "add" : "calculate with", left, right);
}

Status SortByKey(Heap& heap, std::vector<std::pair<Value, Value>>& pairs, bool reverse) {
  Status status;
  std::stable_sort(pairs.begin(), pairs.end(), [&](const auto& a, const auto& b) {
    if (!status.ok()) return false;
    const StatusOr<bool> before =
        Compare(heap, reverse ? Operator::kGreater : Operator::kLess, a.first, b.first);
    status = before.status();
    return before.value_or(false);
  });
  return status;
}

}  // namespace rekindle::jinja
