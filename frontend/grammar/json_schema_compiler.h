#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>

#include "frontend/grammar/grammar.h"
#include "frontend/grammar/json_rules.h"
#include "frontend/json/request_field.h"

namespace rekindle {

// Compiles the JSON Schemas of one request into rules of a grammar. Its size limits apply to all of
// the request's schemas together. Not thread-safe.
class JsonSchemaCompiler {
 public:
  using MentionTest = std::function<bool(std::string_view name)>;

  // `rules` and `grammar` must outlive this object. `prompt_mentions` says whether the prompt has
  // told the model a property's name, which decides whether the model may choose the order of
  // properties.
  JsonSchemaCompiler(JsonRules& rules, Grammar& grammar, MentionTest prompt_mentions)
      : rules_(rules), grammar_(grammar), prompt_mentions_(std::move(prompt_mentions)) {}

  // Returns a rule that matches only texts which are valid under `schema`. A keyword that cannot be
  // enforced is recorded as an error in `schema`. With `is_object`, the value must be an object,
  // even if the schema names no type.
  Grammar::NodeId Add(const RequestField& schema, bool is_object);

 private:
  JsonRules& rules_;
  Grammar& grammar_;
  const MentionTest prompt_mentions_;
  size_t parts_read_ = 0;
};

}  // namespace rekindle
