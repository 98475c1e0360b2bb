#include "frontend/grammar/json_rules.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>

namespace rekindle {
namespace {

using NodeId = Grammar::NodeId;
constexpr int kMaxFractionDigits = 64;
// The most tokens of only white space that are allowed where a pretty-printer starts a line: after
// a comma or an opening bracket, and before a closing bracket.
constexpr uint32_t kLineSpaceTokens = 16;

int CountDigits(Int128 number) {
  int digits = 1;
  while ((number /= 10) > 0) ++digits;
  return digits;
}

Int128 PowerOfTen(int exponent) { return exponent == 0 ? 1 : 10 * PowerOfTen(exponent - 1); }

NodeId DecimalRange(Grammar& grammar, Int128 low, Int128 high, int digits) {
  const auto spell = [&](int /*place*/, int first, int last, NodeId next) {
    return grammar.Bytes('0' + first, '0' + last, next);
  };
  return AddDigitRange(grammar, low, high, digits, 10, spell, Grammar::kReturn);
}

// Adds the spellings of a number, a boolean or null. 1.0 may also be 1, and 0.5 may be 0.50.
void AddSpellings(const OrderedJson& value, std::vector<std::string>& texts) {
  const std::string text = value.dump();
  texts.push_back(text);
  if (!value.is_number_float() || text.find('e') != text.npos) return;
  texts.push_back(text + "0");
  if (text.ends_with(".0")) texts.push_back(text.substr(0, text.size() - 2));
}

}  // namespace

JsonRules::JsonRules(Grammar& grammar)
    : grammar_(grammar),
      strings_(grammar),
      number_(Number()),
      boolean_(grammar.AnyText({"true", "false"}, Grammar::kReturn)),
      any_value_(grammar.Declare()),
      any_object_(Object({}, any_value_)) {
  grammar.Define(any_value_,
                 grammar.AnyOf(std::vector{any_object_, Array(any_value_, {}), String({}), number_,
                                           boolean_, grammar.Text("null", Grammar::kReturn)}));
}

NodeId JsonRules::String(LengthRange length) {
  return grammar_.Text("\"", strings_.OfLength(length));
}

NodeId JsonRules::StringOf(std::vector<std::string_view> texts) {
  return grammar_.Text("\"", strings_.OneOf(std::move(texts), Grammar::kReturn));
}

NodeId JsonRules::Integer(Int128 min, Int128 max) {
  const auto [rule, is_new] = integers_.try_emplace({min, max});
  if (!is_new) return rule->second;
  std::vector<NodeId> parts;
  if (max >= 0) parts.push_back(Natural(std::max<Int128>(min, 0), max));
  if (min < 0) parts.push_back(grammar_.Text("-", Natural(std::max<Int128>(-max, 0), -min)));
  return rule->second = grammar_.AnyOf(parts);
}

NodeId JsonRules::Array(NodeId item, LengthRange items) {
  Grammar& g = grammar_;
  const NodeId end = Closing("]");
  if (items.max == 0) return g.Text("[", end);
  const NodeId after_item = g.Declare();
  const NodeId next_item =
      g.Space(kLineSpaceTokens, g.Call(item, g.Count(items.counter_limit(), after_item)));
  const NodeId more = items.max ? g.IfBelow(*items.max, Comma(next_item)) : Comma(next_item);
  g.Define(after_item, g.Either(g.IfAtLeast(items.min, end), more));
  return g.Text("[", items.min == 0 ? g.Either(end, next_item) : next_item);
}

// Once a property has been written, its index is marked and the counter goes up. The required
// properties get the lowest indexes, so that one kIfMarked node can check them all.
NodeId JsonRules::Object(std::vector<Property> properties, std::optional<NodeId> others) {
  Grammar& g = grammar_;
  std::ranges::stable_sort(properties, std::greater(), &Property::required);
  const NodeId after_member = g.Declare();
  const NodeId counted = g.Count(properties.size(), after_member);
  // Each of these parts matches one member, starting after the opening quote of its name.
  std::vector<NodeId> members;
  std::vector<NodeId> required;
  std::vector<std::string_view> names;
  for (const auto& [name, value, is_required] : properties) {
    const uint32_t mark = members.size();
    const NodeId rest = ColonAndValue(value, g.Mark(mark, counted));
    members.push_back(g.UnlessMarked(mark, strings_.OneOf({name}, rest)));
    if (is_required) required.push_back(value);
    names.push_back(name);
  }
  if (others) {
    members.push_back(g.Call(strings_.NoneOf(names), ColonAndValue(*others, after_member)));
  }
  const NodeId end = g.IfMarked(required, Closing("}"));
  if (members.empty()) return g.Text("{", g.Define(after_member, end));
  const NodeId member = g.Space(kLineSpaceTokens, g.Text("\"", g.AnyOf(members)));
  const NodeId more = others ? Comma(member) : g.IfBelow(properties.size(), Comma(member));
  g.Define(after_member, g.Either(end, more));
  return g.Text("{", g.Either(end, member));
}

NodeId JsonRules::OrderedObject(const std::vector<Property>& properties,
                                std::optional<NodeId> others) {
  Grammar& g = grammar_;
  const NodeId end = Closing("}");
  // The object is built backwards. `may_end` and `later` say what may follow the member that is
  // being added.
  bool may_end = true;
  // This part matches the members that may come next, starting after the opening quote of the name.
  std::optional<NodeId> later;
  const auto rest = [&](bool needs_comma) {
    if (!later) return end;
    NodeId member = g.Space(kLineSpaceTokens, g.Text("\"", *later));
    if (needs_comma) member = Comma(member);
    return may_end ? g.Either(end, member) : member;
  };
  if (others) {
    std::vector<std::string_view> names;
    for (const Property& property : properties) names.push_back(property.name);
    const NodeId after_other = g.Declare();
    later = g.Call(strings_.NoneOf(names), ColonAndValue(*others, after_other));
    g.Define(after_other, rest(/*needs_comma=*/true));
  }
  for (auto property = properties.rbegin(); property != properties.rend(); ++property) {
    const NodeId member = strings_.OneOf(
        {property->name}, ColonAndValue(property->value, rest(/*needs_comma=*/true)));
    later = property->required || !later ? member : g.Either(member, *later);
    may_end &= !property->required;
  }
  return g.Text("{", rest(/*needs_comma=*/false));
}

NodeId JsonRules::Constants(std::span<const OrderedJson* const> values) {
  std::vector<NodeId> rules;
  std::vector<std::string_view> strings;
  std::vector<std::string> others;
  for (const OrderedJson* value : values) {
    if (value->is_structured()) {
      rules.push_back(Constant(*value));
    } else if (value->is_string()) {
      strings.push_back(value->get_ref<const std::string&>());
    } else {
      AddSpellings(*value, others);
    }
  }
  if (!strings.empty()) rules.push_back(StringOf(std::move(strings)));
  if (!others.empty()) rules.push_back(grammar_.AnyText(std::move(others), Grammar::kReturn));
  return grammar_.AnyOf(rules);
}

NodeId JsonRules::Constant(const OrderedJson& value) {
  if (grammar_.full()) return Grammar::kReturn;
  if (!value.is_structured()) return Constants(std::vector{&value});
  if (value.is_object()) {
    std::vector<Property> properties;
    for (const auto& [name, member] : value.get_ref<const OrderedJson::object_t&>()) {
      if (!grammar_.full()) properties.push_back({name, Constant(member), /*required=*/true});
    }
    return Object(std::move(properties), std::nullopt);
  }
  NodeId rest = Closing("]");
  for (size_t i = value.size(); i-- > 0 && !grammar_.full();) {
    rest = grammar_.Space(kLineSpaceTokens, grammar_.Call(Constant(value[i]), rest));
    if (i > 0) rest = Comma(rest);
  }
  return grammar_.Text("[", rest);
}

// Matches the white space at a place where lines seldom break. A model that is denied the token it
// wants often writes white space instead, so it gets only one such token here, or three if the
// first one breaks the line.
NodeId JsonRules::SpaceInLine(NodeId next) {
  return grammar_.Space(1, grammar_.Either(next, grammar_.Text("\n", grammar_.Space(3, next))));
}

NodeId JsonRules::Comma(NodeId next) { return SpaceInLine(grammar_.Text(",", next)); }

NodeId JsonRules::ColonAndValue(NodeId value, NodeId next) {
  const NodeId call = grammar_.Call(value, next);
  // The space before a boolean must be part of its token, as in " true". After a space on its own a
  // model expects digits, and picks the first letter at random instead of weighing the two words.
  const NodeId spaced = value == boolean_ ? grammar_.Space(0, call) : SpaceInLine(call);
  return SpaceInLine(grammar_.Text(":", spaced));
}

NodeId JsonRules::Closing(std::string_view bracket) {
  return grammar_.Space(kLineSpaceTokens, grammar_.Text(bracket, Grammar::kReturn));
}

// The exponent is limited so that every matching number is a finite double.
NodeId JsonRules::Number() {
  Grammar& g = grammar_;
  const auto fraction_and_exponent = [&](int max_power) {
    const NodeId power = g.Either(Digits(1, 2, Grammar::kReturn), DecimalRange(g, 0, max_power, 3));
    const NodeId signed_power = g.AnyOf(
        std::vector{power, g.Text("+", power), g.Text("-", Digits(1, 3, Grammar::kReturn))});
    const NodeId exponent = g.Either(Grammar::kReturn, g.AnyText({"e", "E"}, signed_power));
    return g.Either(exponent, g.Text(".", Digits(1, kMaxFractionDigits, exponent)));
  };
  const NodeId whole = g.Either(
      g.Bytes('0', '9', fraction_and_exponent(307)),
      g.Bytes('1', '9', Digits(1, kMaxDigits - 1, fraction_and_exponent(308 - kMaxDigits))));
  return g.Either(whole, g.Text("-", whole));
}

NodeId JsonRules::Digits(int min, int max, NodeId next) {
  NodeId rest = next;
  for (int i = max - 1; i >= 0; --i) {
    rest = grammar_.Bytes('0', '9', rest);
    if (i >= min) rest = grammar_.Either(next, rest);
  }
  return rest;
}

NodeId JsonRules::Natural(Int128 min, Int128 max) {
  const int fewest = CountDigits(min);
  const int most = CountDigits(max);
  if (fewest == most) return DecimalRange(grammar_, min, max, most);
  std::vector parts = {DecimalRange(grammar_, min, PowerOfTen(fewest) - 1, fewest),
                       DecimalRange(grammar_, PowerOfTen(most - 1), max, most)};
  if (fewest + 1 < most) {
    parts.push_back(grammar_.Bytes('1', '9', Digits(fewest, most - 2, Grammar::kReturn)));
  }
  return grammar_.AnyOf(parts);
}

}  // namespace rekindle
