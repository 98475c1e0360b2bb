// The Jinja filters that treat their input as one value, such as `indent` and `int`.
#include <cmath>

#include "absl/strings/numbers.h"
#include "frontend/chat_template/access.h"
#include "frontend/chat_template/builtins.h"
#include "frontend/chat_template/operators.h"
#include "frontend/chat_template/printer.h"
#include "frontend/chat_template/text.h"

namespace rekindle::jinja {
namespace {

StatusOr<Value> String(const Call& call) { return ToText(call.heap, call.self); }

StatusOr<Value> Safe(const Call& call) {
  ASSIGN_OR_RETURN(Text text, ToText(call.heap, call.self));
  text.markup = true;
  return text;
}

template <LetterCase kCase>
StatusOr<Value> CaseFilter(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, ToText(call.heap, call.self));
  return call.heap.NewText(ChangeCase(text, kCase));
}

StatusOr<Value> Trim(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, ToText(call.heap, call.self));
  return Invoke(call.heap, *FindMethod("strip"), text, call.arguments);
}

StatusOr<Value> ReplaceFilter(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, ToText(call.heap, call.self));
  ASSIGN_OR_RETURN(const Text old_text, ToText(call.heap, call.Get(0)));
  ASSIGN_OR_RETURN(const Text new_text, ToText(call.heap, call.Get(1)));
  const Value count = call.Get(2).is<None>() ? int64_t{-1} : call.Get(2);
  return Invoke(call.heap, *FindMethod("replace"), text, {{old_text, new_text, count}, {}});
}

// Returns `width` itself if it is a string, and that many spaces if it is a number.
StatusOr<Text> Indentation(Heap& heap, const Value& width) {
  if (const auto* text = width.as<Text>()) return *text;
  ASSIGN_OR_RETURN(const Value spaces, Calculate(heap, Operator::kMultiply, Text{" "}, width));
  return ExpectText(spaces);
}

StatusOr<Value> Indent(const Call& call) {
  Heap& heap = call.heap;
  ASSIGN_OR_RETURN(const Text indentation, Indentation(heap, call.Get(0, int64_t{4})));
  ASSIGN_OR_RETURN(const Value ended, Calculate(heap, Operator::kAdd, call.self, Text{"\n"}));
  ASSIGN_OR_RETURN(const Value split, Invoke(heap, *FindMethod("splitlines"), ended, {}));
  AuthoredText indented;
  bool first = true;
  for (const Value& line : split.as<List>()->items()) {
    if (!first) RETURN_IF_ERROR(heap.Append(indented, Text{"\n"}));
    if (first ? call.Get(1).truthy() : line.truthy() || call.Get(2).truthy()) {
      RETURN_IF_ERROR(heap.Append(indented, indentation));
    }
    RETURN_IF_ERROR(heap.Append(indented, *line.as<Text>()));
    first = false;
  }
  return heap.NewText(std::move(indented));
}

StatusOr<Value> ToJsonFilter(const Call& call) {
  JsonStyle style;
  style.ensure_ascii = call.Get(0).truthy();
  style.sort_keys = call.Get(3).truthy();
  if (!call.Get(1).is<None>()) {
    ASSIGN_OR_RETURN(const Text indentation, Indentation(call.heap, call.Get(1)));
    style.indent = indentation;
    style.item_separator = Text{","};
  }
  if (!call.Get(2).is<None>()) {
    ASSIGN_OR_RETURN(const auto separators, Iterate(call.heap, call.Get(2)));
    if (separators.size() != 2) return InvalidArgument("tojson takes two separators");
    ASSIGN_OR_RETURN(const Text after_item, ExpectText(separators[0]));
    ASSIGN_OR_RETURN(const Text after_key, ExpectText(separators[1]));
    style.item_separator = after_item;
    style.key_separator = after_key;
  }
  return ToJson(call.heap, call.self, style);
}

StatusOr<Value> Default(const Call& call) {
  const bool missing = call.self.is<Undefined>() || (call.Get(1).truthy() && !call.self.truthy());
  return missing ? call.Get(0, Text{""}) : call.self;
}

StatusOr<Value> Absolute(const Call& call) {
  if (const auto* real = call.self.as<double>()) return std::abs(*real);
  ASSIGN_OR_RETURN(const int64_t whole, ExpectInteger(call.self));
  return Calculate(call.heap, whole < 0 ? Operator::kSubtract : Operator::kAdd, int64_t{0}, whole);
}

// Returns `value` if it is a number, the number that it spells if it is a string, or else None.
StatusOr<Value> ToNumber(Heap& heap, const Value& value) {
  if (value.is<Undefined>()) return WrongType(value, "a number");
  const auto* text = value.as<Text>();
  if (text == nullptr) return value.number() ? value : None{};
  RETURN_IF_ERROR(heap.Scan(text->view.size()));
  const std::string digits(StripLeadingSpace(StripTrailingSpace(text->view)));
  if (int64_t whole = 0; absl::SimpleAtoi(digits, &whole)) return whole;
  const bool is_hex = digits.find_first_of("xX") != std::string::npos;
  if (double real = 0; !is_hex && absl::SimpleAtod(digits, &real)) return real;
  return None{};
}

StatusOr<Value> Float(const Call& call) {
  ASSIGN_OR_RETURN(const Value converted, ToNumber(call.heap, call.self));
  const std::optional<long double> number = converted.number();
  return number ? static_cast<double>(*number) : call.Get(0, 0.0);
}

StatusOr<Value> Integer(const Call& call) {
  ASSIGN_OR_RETURN(const Value converted, ToNumber(call.heap, call.self));
  const std::optional<long double> number = converted.number();
  if (!number || !std::isfinite(*number)) return call.Get(0, int64_t{0});
  if (converted.is<uint64_t>()) return converted;
  if (std::abs(*number) >= 0x1p63L) return InvalidArgument("an integer needs more than 64 bits");
  return static_cast<int64_t>(*number);
}

constexpr Builtin kScalarFilters[] = {
    {"abs", Absolute},
    {"capitalize", CaseFilter<LetterCase::kCapitalized>},
    {"d", Default, {"default_value", "boolean"}},
    {"default", Default, {"default_value", "boolean"}},
    {"float", Float, {"default"}},
    {"indent", Indent, {"width", "first", "blank"}},
    {"int", Integer, {"default"}},
    {"lower", CaseFilter<LetterCase::kLower>},
    {"replace", ReplaceFilter, {"old", "new", "count"}, 2},
    {"safe", Safe},
    {"string", String},
    {"title", CaseFilter<LetterCase::kTitleFilter>},
    {"tojson", ToJsonFilter, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", Trim, {"chars"}},
    {"upper", CaseFilter<LetterCase::kUpper>},
};

}  // namespace

std::span<const Builtin> ScalarFilters() { return kScalarFilters; }

}  // namespace rekindle::jinja
