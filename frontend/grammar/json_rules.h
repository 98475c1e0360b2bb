#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/grammar/digit_range.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/json_string_rules.h"
#include "frontend/json/json.h"

namespace rekindle {

// Adds rules for JSON's syntax to a grammar. Each rule that the methods take or return matches one
// JSON value, without the white space around it. Not thread-safe.
//
// The rules accept any layout of white space. If a model is denied its usual layout, such as a line
// break after "{", it has to write tokens that it has never seen together, and then garbles what
// follows.
class JsonRules {
 public:
  using NodeId = Grammar::NodeId;

  // Integers have at most 38 digits, so that a model cannot write digits for ever.
  static constexpr int kMaxDigits = 38;
  static constexpr Int128 kMaxInteger =
      Int128{10'000'000'000'000'000'000U} * 10'000'000'000'000'000'000U - 1;

  struct Property {
    std::string_view name;
    NodeId value = 0;
    bool required = false;
  };

  // `grammar` must outlive this object.
  explicit JsonRules(Grammar& grammar);

  NodeId any_value() const { return any_value_; }
  NodeId any_object() const { return any_object_; }
  NodeId number() const { return number_; }
  NodeId boolean() const { return boolean_; }
  size_t string_length_count() const { return strings_.length_count(); }

  NodeId String(LengthRange length);
  // Matches a string that equals one of `texts`, which must not be an empty list.
  NodeId StringOf(std::vector<std::string_view> texts);
  // Matches an integer with no fraction or exponent, since typed clients would fail to parse those.
  NodeId Integer(Int128 min, Int128 max);
  NodeId Array(NodeId item, LengthRange items);
  // Matches an object that has each of `properties` at most once, in any order. If `others` is
  // given, the object may also have properties of any other name, whose values match that rule.
  NodeId Object(std::vector<Property> properties, std::optional<NodeId> others);
  // Works like Object(), but `properties` must come in their given order, before any others.
  NodeId OrderedObject(const std::vector<Property>& properties, std::optional<NodeId> others);
  // Matches any one of `values`, which must not be empty.
  NodeId Constants(std::span<const OrderedJson* const> values);

 private:
  // These return parts and not rules: those that take a `next` continue there.
  NodeId SpaceInLine(NodeId next);
  NodeId Comma(NodeId next);
  NodeId ColonAndValue(NodeId value, NodeId next);
  NodeId Closing(std::string_view bracket);
  NodeId Digits(int min, int max, NodeId next);
  NodeId Natural(Int128 min, Int128 max);

  NodeId Number();
  NodeId Constant(const OrderedJson& value);

  Grammar& grammar_;
  JsonStringRules strings_;
  const NodeId number_;
  const NodeId boolean_;
  const NodeId any_value_;
  const NodeId any_object_;
  // A cache of integer rules by their bounds. The rule for a wide range may take a thousand nodes.
  std::map<std::pair<Int128, Int128>, NodeId> integers_;
};

}  // namespace rekindle
