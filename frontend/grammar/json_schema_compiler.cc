// The grammar may accept fewer texts than the schema allows, but never more. Keywords that JSON
// Schema does not define are ignored, as its specification requires.
#include "frontend/grammar/json_schema_compiler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace rekindle {
namespace {

using NodeId = Grammar::NodeId;
using Names = std::initializer_list<std::string_view>;

constexpr size_t kMaxKeywords = 64;
constexpr size_t kMaxProperties = 512;
constexpr size_t kMaxAlternatives = 128;
constexpr size_t kMaxEnumValues = 4096;
constexpr size_t kMaxReferences = 1024;
constexpr size_t kMaxDefinitions = 4096;
constexpr size_t kMaxPointerBytes = 1024;
// The most subschemas and required names, together called parts, in one request. This bounds the
// time that compiling takes.
constexpr size_t kMaxParts = 32768;
// Looking through this many definitions for a $ref's target counts as one part.
constexpr size_t kDefinitionsPerPart = 256;
// The most different pairs of minLength and maxLength. A matcher follows alternative strings with
// different bounds side by side, so each one adds work at every character.
constexpr size_t kMaxStringLengths = 256;
constexpr int kMaxCount = 1 << 30;

constexpr auto kRefused = std::to_array<std::string_view>({"$dynamicRef",
                                                           "$recursiveRef",
                                                           "additionalItems",
                                                           "contains",
                                                           "dependencies",
                                                           "dependentRequired",
                                                           "dependentSchemas",
                                                           "else",
                                                           "format",
                                                           "if",
                                                           "maxContains",
                                                           "maxProperties",
                                                           "minContains",
                                                           "minProperties",
                                                           "multipleOf",
                                                           "not",
                                                           "oneOf",
                                                           "pattern",
                                                           "patternProperties",
                                                           "prefixItems",
                                                           "propertyNames",
                                                           "then",
                                                           "unevaluatedItems",
                                                           "unevaluatedProperties",
                                                           "uniqueItems"});
constexpr auto kEnforced = std::to_array<std::string_view>(
    {"$ref", "additionalProperties", "allOf", "anyOf", "const", "enum", "exclusiveMaximum",
     "exclusiveMinimum", "items", "maxItems", "maxLength", "maximum", "minItems", "minLength",
     "minimum", "properties", "required", "type"});
constexpr auto kBounds =
    std::to_array<std::string_view>({"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"});
constexpr auto kTypes = std::to_array<std::string_view>(
    {"object", "array", "string", "number", "integer", "boolean", "null"});

template <typename Range>
bool Has(const Range& range, std::string_view name) {
  return std::ranges::find(range, name) != range.end();
}

bool IsOfType(const OrderedJson& value, std::string_view type) {
  if (type != "integer") return type == value.type_name();
  return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
}

// Returns whether `value` holds a number beyond 64 bits, which the JSON parser has rounded.
bool HasHugeNumber(const OrderedJson& value) {
  if (value.is_structured()) return std::any_of(value.begin(), value.end(), HasHugeNumber);
  return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

// Returns the greatest integer that is certainly at most `sign` times `number`, and whether it
// equals that product. The integer may lie a little beyond JsonRules::kMaxInteger.
std::pair<Int128, bool> Floor(const OrderedJson& number, int sign) {
  if (number.is_number_unsigned()) return {sign * Int128{number.get<uint64_t>()}, true};
  if (number.is_number_integer()) return {sign * Int128{number.get<int64_t>()}, true};
  double value = std::clamp(sign * number.get<double>(), -1.5e38, 1.5e38);
  // The JSON parser may have rounded a number this large up, so take the next lower double.
  if (std::abs(value) >= 0x1p53) value = std::nextafter(value, -HUGE_VAL);
  return {static_cast<Int128>(std::floor(value)), std::floor(value) == value};
}

// Returns the greatest integer that the bounds allow, after multiplying them by `sign`.
Int128 ReadUpperBound(const RequestField& inclusive, const RequestField& exclusive, int sign) {
  Int128 most = JsonRules::kMaxInteger;
  for (const RequestField* bound : {&inclusive, &exclusive}) {
    if (!bound->present()) continue;
    if (!bound->json().is_number()) {
      bound->Invalid("must be a number");
      continue;
    }
    const auto [floor, is_exact] = Floor(bound->json(), sign);
    most = std::min(most, bound == &exclusive && is_exact ? floor - 1 : floor);
  }
  return most;
}

// Returns the types that a `type` keyword lists, or an empty list if it is absent.
std::vector<std::string_view> ReadTypes(const RequestField& field) {
  std::vector<std::string_view> types;
  if (!field.present()) return types;
  for (const RequestField& item :
       field.is_array() ? field.Items(kTypes.size()) : std::vector{field}) {
    types.push_back(item.String().value_or(""));
    if (!Has(kTypes, types.back())) item.Invalid("names no type of JSON");
  }
  if (types.empty()) field.Invalid("names no type");
  return types;
}

LengthRange ReadLengthRange(const RequestField& min, const RequestField& max) {
  const int least = min.Integer(0, kMaxCount).value_or(0);
  return {least, max.Integer(least, kMaxCount)};
}

class SingleSchemaCompiler {
 public:
  SingleSchemaCompiler(RequestField root, JsonRules& rules, Grammar& grammar,
                       const JsonSchemaCompiler::MentionTest& prompt_mentions, size_t& parts_read)
      : root_(std::move(root)),
        rules_(rules),
        grammar_(grammar),
        prompt_mentions_(prompt_mentions),
        parts_read_(parts_read) {}

  // The targets of references are compiled from a work list, so that a chain of references does not
  // deepen the stack.
  NodeId Run(bool is_object) {
    const NodeId rule = Rule(root_, is_object);
    while (!pending_.empty()) {
      const Pending rule_to_add = std::move(pending_.back());
      pending_.pop_back();
      grammar_.Define(rule_to_add.declared, Rule(rule_to_add.schema, rule_to_add.is_object));
    }
    return rule;
  }

 private:
  struct Pending {
    NodeId declared;
    RequestField schema;
    bool is_object;
  };

  bool failed() const { return !root_.status().ok() || grammar_.full(); }

  void CountParts(size_t count) {
    parts_read_ += count;
    if (parts_read_ <= kMaxParts || failed()) return;
    root_.Invalid(fmt::format(
        "is too large: a request may have {} subschemas and required names in all", kMaxParts));
  }

  // Returns the rule for `schema`. With `is_object`, the rule matches only objects, whatever else
  // the schema allows. After an error, the result is meaningless.
  NodeId Rule(const RequestField& schema, bool is_object = false) {
    CountParts(1);
    if (failed()) return Grammar::kReturn;
    if (!schema.present() || schema.json() == true) {
      return is_object ? rules_.any_object() : rules_.any_value();
    }
    // Rules are cached, because references may lead both to a subschema and to the schemas around
    // it.
    const std::pair key(&schema.json(), is_object);
    if (const auto known = compiled_.find(key); known != compiled_.end()) return known->second;
    CheckKeywords(schema);
    const NodeId rule = failed() ? Grammar::kReturn : Compile(schema, is_object);
    return compiled_[key] = rule;
  }

  void CheckKeywords(const RequestField& schema) const {
    if (schema.json() == false) schema.Unsupported("is false, which no value satisfies");
    if (!schema.json().is_object() || schema.json().size() > kMaxKeywords) {
      // This records an error: the schema is no object, or has too many keywords.
      schema.Members(kMaxKeywords);
      return;
    }
    for (const auto& [name, value] : schema.json().get_ref<const OrderedJson::object_t&>()) {
      const bool asks_nothing = name == "uniqueItems" && value == false;
      // An $id below the root would change what a $ref means.
      const bool rebases = name == "$id" && &schema.json() != &root_.json();
      if ((Has(kRefused, name) && !asks_nothing) || rebases) {
        schema[name].Unsupported("is a keyword that cannot be enforced");
      }
    }
  }

  NodeId Compile(const RequestField& schema, bool is_object) {
    if (HasSoleKeyword(schema, "$ref")) return Reference(schema["$ref"], is_object);
    if (HasSoleKeyword(schema, "anyOf")) return Alternatives(schema["anyOf"], is_object);
    if (HasSoleKeyword(schema, "allOf")) {
      if (schema["allOf"].Item(1).present()) {
        schema["allOf"].Unsupported("cannot be enforced with more than one schema");
      }
      return Alternatives(schema["allOf"], is_object);
    }
    if (HasSoleKeyword(schema, "const", {"type", "enum"}) ||
        HasSoleKeyword(schema, "enum", {"type"})) {
      return Constants(schema, is_object);
    }
    std::vector<std::string_view> types = ReadTypes(schema["type"]);
    if (types.empty()) types = InferTypes(schema, is_object);
    if (types.empty()) return rules_.any_value();
    if (is_object) {
      if (!Has(types, "object")) schema["type"].Invalid("must be object");
      return Object(schema, is_object);
    }
    std::vector<NodeId> rules;
    for (const std::string_view type : kTypes) {
      if (Has(types, type)) rules.push_back(OfType(schema, type));
    }
    return rules.empty() ? Grammar::kReturn : grammar_.AnyOf(rules);
  }

  // Returns whether `schema` has `keyword`. If so, records an error for any other enforced keyword
  // beside it that is not among `companions`.
  static bool HasSoleKeyword(const RequestField& schema, std::string_view keyword,
                             Names companions = {}) {
    if (!schema.json().contains(std::string(keyword))) return false;
    for (const auto& [name, value] : schema.json().get_ref<const OrderedJson::object_t&>()) {
      if (name != keyword && Has(kEnforced, name) && !Has(companions, name)) {
        schema[name].Unsupported(fmt::format("cannot be enforced beside {}", keyword));
      }
    }
    return true;
  }

  // Infers the type of a schema that has no `type` from its other keywords.
  static std::vector<std::string_view> InferTypes(const RequestField& schema, bool is_object) {
    const auto has_any = [&](const auto& names) {
      return std::ranges::any_of(names, [&](auto name) { return schema[name].present(); });
    };
    if (is_object || has_any(Names{"properties", "required", "additionalProperties"})) {
      return {"object"};
    }
    if (has_any(Names{"items", "minItems", "maxItems"})) return {"array"};
    if (has_any(Names{"minLength", "maxLength"})) return {"string"};
    if (has_any(kBounds)) return {"number"};
    return {};
  }

  NodeId OfType(const RequestField& schema, std::string_view type) {
    if (type == "object") return Object(schema, /*is_object=*/false);
    if (type == "integer") return Integer(schema);
    if (type == "string") return String(schema);
    if (type == "boolean") return rules_.boolean();
    if (type == "null") return grammar_.Text("null", Grammar::kReturn);
    if (type == "array") {
      const LengthRange count = ReadLengthRange(schema["minItems"], schema["maxItems"]);
      return rules_.Array(Rule(schema["items"]), count);
    }
    for (const std::string_view bound : kBounds) {
      if (schema[bound].present()) schema[bound].Unsupported("can be enforced only on an integer");
    }
    return rules_.number();
  }

  NodeId String(const RequestField& schema) {
    const NodeId rule = rules_.String(ReadLengthRange(schema["minLength"], schema["maxLength"]));
    // The count includes the rule for a string without bounds, hence the 1.
    if (rules_.string_length_count() > kMaxStringLengths + 1) {
      schema.Invalid(fmt::format(
          "is one too many; a request may have {} different pairs of minLength and maxLength",
          kMaxStringLengths));
    }
    return rule;
  }

  NodeId Integer(const RequestField& schema) {
    const Int128 min = -ReadUpperBound(schema["minimum"], schema["exclusiveMinimum"], -1);
    const Int128 max = ReadUpperBound(schema["maximum"], schema["exclusiveMaximum"], 1);
    if (min <= max) return rules_.Integer(min, max);
    schema.Invalid(
        fmt::format("has bounds that leave no integer of up to {} digits", JsonRules::kMaxDigits));
    return Grammar::kReturn;
  }

  NodeId Object(const RequestField& schema, bool is_object) {
    const RequestField others = schema["additionalProperties"];
    const bool closed = others.present() && others.json() == false;
    std::vector<JsonRules::Property> properties;
    absl::flat_hash_map<std::string_view, size_t> places;
    for (const auto& [name, value] : schema["properties"].Members(kMaxProperties)) {
      places[name] = properties.size();
      properties.push_back({name, Rule(value)});
    }
    for (const RequestField& item : schema["required"].Items(kMaxProperties)) {
      CountParts(1);
      const std::string_view name = item.String().value_or("");
      const auto [place, is_unlisted] = places.try_emplace(name, properties.size());
      if (is_unlisted) {
        if (closed) item.Invalid("names a property that the object cannot have");
        properties.push_back({name, Rule(others)});
      }
      properties[place->second].required = true;
    }
    // If a schema lists properties and has no additionalProperties, no other properties are
    // allowed. The model does not see the schema, and would otherwise fill the answer with names of
    // its own. The same holds for a tool whose list of parameters is empty.
    const bool names_some = !properties.empty() || (is_object && schema["properties"].present());
    const bool open = others.present() ? !closed : !names_some;
    const std::optional<NodeId> other_values = open ? std::optional(Rule(others)) : std::nullopt;
    if (failed()) return Grammar::kReturn;
    if (!ModelChoosesOrder(properties)) return rules_.OrderedObject(properties, other_values);
    return rules_.Object(std::move(properties), other_values);
  }

  // Returns whether the properties may come in any order. A model whose prompt gives the names can
  // write a valid object unaided, and must be left to do so in its own order. Any other model would
  // start with whichever name it guesses. It might write `answer` before the `reasoning` that the
  // schema puts first in order to get a better answer.
  bool ModelChoosesOrder(const std::vector<JsonRules::Property>& properties) const {
    bool knows_any = properties.empty();
    for (const JsonRules::Property& property : properties) {
      const bool knows = prompt_mentions_(property.name);
      if (property.required && !knows) return false;
      knows_any |= knows;
    }
    return knows_any;
  }

  NodeId Alternatives(const RequestField& list, bool is_object) {
    std::vector<NodeId> rules;
    for (const RequestField& item : list.Items(kMaxAlternatives))
      rules.push_back(Rule(item, is_object));
    if (!rules.empty()) return grammar_.AnyOf(rules);
    list.Invalid("must hold at least one schema");
    return Grammar::kReturn;
  }

  // Compiles `const` and `enum`. It reads the JSON directly, because a RequestField treats null as
  // absent, while null is a valid constant.
  NodeId Constants(const RequestField& schema, bool is_object) {
    const OrderedJson& json = schema.json();
    const OrderedJson* const only = json.contains("const") ? &json["const"] : nullptr;
    const RequestField field = schema[only != nullptr ? "const" : "enum"];
    std::vector<const OrderedJson*> values;
    if (!json.contains("enum")) {
      values = {only};
    } else if (json["enum"].is_array() && json["enum"].size() <= kMaxEnumValues) {
      for (const OrderedJson& value : json["enum"]) {
        if (only == nullptr || value == *only) values.push_back(&value);
      }
    } else {
      schema["enum"].Invalid(fmt::format("must be an array of up to {} values", kMaxEnumValues));
    }
    const std::vector<std::string_view> types = ReadTypes(schema["type"]);
    std::erase_if(values, [&](const OrderedJson* value) {
      if (is_object && !value->is_object()) return true;
      if (HasHugeNumber(*value)) field.Unsupported("has a number beyond 64 bits");
      const auto fits = [&](std::string_view type) { return IsOfType(*value, type); };
      return !types.empty() && std::ranges::none_of(types, fits);
    });
    if (values.empty()) field.Invalid("has no value that the schema allows");
    return failed() ? Grammar::kReturn : rules_.Constants(values);
  }

  NodeId Reference(const RequestField& field, bool is_object) {
    const std::string pointer(field.Required().String().value_or(""));
    if (const auto known = references_.find({pointer, is_object}); known != references_.end()) {
      return known->second;
    }
    if (pointer != "#" && !pointer.starts_with("#/")) {
      field.Unsupported("must point into the same schema, as \"#/$defs/name\" does");
    }
    if (pointer.size() > kMaxPointerBytes) {
      field.Invalid(fmt::format("has {} bytes; the limit is {}", pointer.size(), kMaxPointerBytes));
    }
    if (references_.size() == kMaxReferences) {
      field.Invalid(fmt::format("is one too many; the limit is {} targets", kMaxReferences));
    }
    if (!field.status().ok()) return Grammar::kReturn;
    const RequestField target = Resolve(pointer);
    if (!target.present()) {
      field.Invalid(fmt::format("is \"{}\", which the schema lacks", Excerpt(pointer)));
      return Grammar::kReturn;
    }
    // Different pointers may name the same target, which is compiled only once.
    const auto [rule, is_new] = targets_.try_emplace({&target.json(), is_object});
    if (is_new) {
      rule->second = grammar_.Declare();
      pending_.push_back({rule->second, target, is_object});
    }
    return references_[{pointer, is_object}] = rule->second;
  }

  RequestField Resolve(const std::string& pointer) {
    RequestField target = root_;
    if (pointer == "#") return target;
    const std::string path = pointer.substr(2);
    for (const auto step : absl::StrSplit(path, '/')) {
      if (!target.present() || failed()) break;
      CountParts(target.json().size() / kDefinitionsPerPart);
      if (target.json().size() > kMaxDefinitions) {
        target.Invalid(fmt::format("has more than {} entries", kMaxDefinitions));
      }
      if (target.json().is_object() && &target.json() != &root_.json() &&
          target["$id"].is_string()) {
        target["$id"].Unsupported("is a keyword that cannot be enforced");
      }
      if (size_t index = 0; target.is_array() && absl::SimpleAtoi(step, &index)) {
        target = target.Item(index);
      } else {
        target = target[absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}})];
      }
    }
    return target;
  }

  const RequestField root_;
  JsonRules& rules_;
  Grammar& grammar_;
  const JsonSchemaCompiler::MentionTest& prompt_mentions_;
  size_t& parts_read_;
  std::map<std::pair<const OrderedJson*, bool>, NodeId> compiled_;
  std::map<std::pair<std::string, bool>, NodeId> references_;
  std::map<std::pair<const OrderedJson*, bool>, NodeId> targets_;
  std::vector<Pending> pending_;
};

}  // namespace

NodeId JsonSchemaCompiler::Add(const RequestField& schema, bool is_object) {
  return SingleSchemaCompiler(schema, rules_, grammar_, prompt_mentions_, parts_read_)
      .Run(is_object);
}

}  // namespace rekindle
