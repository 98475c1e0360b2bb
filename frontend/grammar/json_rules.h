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

// Adds JSON's own syntax to a grammar. Its methods take and return rules, each for one value
// without the white space around it.
//
// The rules accept a value however it is laid out. Forbidding a model its usual layout, such as a
// line break after "{", forces tokens on it that it has never seen together, and it then garbles
// what follows.
class JsonRules {
 public:
  using NodeId = Grammar::NodeId;

  // The largest integer has 38 digits, so that a model cannot write digits for ever.
  static constexpr int kMaxDigits = 38;
  static constexpr Int128 kMaxInteger =
      Int128{10'000'000'000'000'000'000U} * 10'000'000'000'000'000'000U - 1;

  struct Property {
    std::string_view name;
    NodeId value = 0;
    bool required = false;
  };

  // `grammar` must outlive this.
  explicit JsonRules(Grammar& grammar);

  NodeId any_value() const { return any_value_; }
  NodeId any_object() const { return any_object_; }
  NodeId number() const { return number_; }
  NodeId boolean() const { return boolean_; }
  size_t string_length_count() const { return strings_.length_count(); }

  NodeId String(LengthRange length);
  // Any one of `texts`, of which there is at least one.
  NodeId StringOf(std::vector<std::string_view> texts);
  // It is written without a fraction or an exponent, which typed clients would not parse.
  NodeId Integer(Int128 min, Int128 max);
  NodeId Array(NodeId item, LengthRange items);
  // Each of `properties` comes at most once, in any order. If there is a rule for the values of
  // `others`, properties with any other name may come too.
  NodeId Object(std::vector<Property> properties, std::optional<NodeId> others);
  // The same, but `properties` come in their order, and any others after them.
  NodeId OrderedObject(const std::vector<Property>& properties, std::optional<NodeId> others);
  // Any one of `values`, of which there is at least one.
  NodeId Constants(std::span<const OrderedJson* const> values);

 private:
  // Each of these returns a part, which goes on at `next`.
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
  // Rules by their bounds. One for a wide range may take a thousand nodes.
  std::map<std::pair<Int128, Int128>, NodeId> integers_;
};

}  // namespace rekindle
