#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>

#include "frontend/grammar/grammar.h"
#include "frontend/grammar/json_rules.h"
#include "frontend/json/request_field.h"

namespace rekindle {

// Adds the JSON Schemas of one request to a grammar. Its limits hold for all of them together.
class JsonSchemaCompiler {
 public:
  using MentionTest = std::function<bool(std::string_view name)>;

  // `rules` and `grammar` must outlive this. `prompt_mentions` says whether the model has been told
  // a property's name.
  JsonSchemaCompiler(JsonRules& rules, Grammar& grammar, MentionTest prompt_mentions)
      : rules_(rules), grammar_(grammar), prompt_mentions_(std::move(prompt_mentions)) {}

  // Returns a rule whose every text is valid under `schema`. A keyword that it cannot enforce is
  // recorded as an error in the Field. With `is_object`, a root that names no type is an object.
  Grammar::NodeId Add(const RequestField& schema, bool is_object);

 private:
  JsonRules& rules_;
  Grammar& grammar_;
  const MentionTest prompt_mentions_;
  size_t parts_read_ = 0;
};

}  // namespace rekindle
