#pragma once

#include <cstddef>

#include "frontend/grammar/grammar.h"
#include "frontend/openai/field.h"
#include "frontend/openai/json_rules.h"

namespace rekindle::openai {

// Adds the JSON Schemas of one request to a grammar. Its limits hold for all of them together.
class SchemaRules {
 public:
  // Both must outlive this.
  SchemaRules(JsonRules& rules, Grammar& grammar) : rules_(rules), grammar_(grammar) {}

  // Returns a rule whose every text is valid under `schema`. A keyword that it cannot enforce is
  // recorded as an error in the Field. With `is_object`, a root that names no type is an object.
  Grammar::NodeId Add(const Field& schema, bool is_object);

 private:
  JsonRules& rules_;
  Grammar& grammar_;
  size_t parts_read_ = 0;
};

}  // namespace rekindle::openai
