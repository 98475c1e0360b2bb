// The input is a JSON Schema.
#include <nlohmann/json.hpp>

#include "frontend/grammar/json_schema_compiler.h"
#include "tests/fuzz/targets/grammar_walk.h"
#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

bool RunSchema(std::string_view input) {
  const auto json = ParseJsonBody(input);
  if (!json.ok()) return false;
  Status error;
  Grammar grammar;
  JsonRules rules(grammar);
  const auto prompt_mentions = [&](std::string_view /*name*/) { return input.size() % 2 == 0; };
  const Grammar::NodeId rule = JsonSchemaCompiler(rules, grammar, prompt_mentions)
                                   .Add(RequestField(**json, error), /*is_object=*/false);
  if (!error.ok() || !grammar.Finish(grammar.Call(rule, Grammar::kReturn)).ok()) return false;
  const StatusOr<Grammar> received = Grammar::Decode(grammar.Encode());
  REKINDLE_CHECK(received.ok());
  const std::optional<std::string> text =
      WalkGrammar(*received, input.size(), /*may_be_stuck=*/false);
  REKINDLE_CHECK(!text || OrderedJson::accept(*text));
  return true;
}

std::vector<std::string> SchemaSeeds() {
  return {
      R"({"type":"object","properties":{"a":{"type":"integer","minimum":-5,"exclusiveMaximum":120},
"b":{"type":["string","null"],"minLength":1,"maxLength":3}},"required":["a"],"additionalProperties":false})",
      R"({"type":"array","items":{"enum":["x\u00e9",1.5,null,{"k":[true]}]},"minItems":1,"maxItems":3})",
      R"({"$ref":"#/$defs/t","$defs":{"t":{"anyOf":[{"const":0},{"type":"array","items":{"$ref":"#"}}]}}})",
      R"({"allOf":[{"type":"object","additionalProperties":{"type":"number"}}],"title":"a map"})",
      R"({"type":"integer","exclusiveMinimum":1e3,"maximum":9007199254740991})",
      R"({"properties":{"a/é":{"const":1.0},"":{}},"required":["b"],"additionalProperties":{"type":"null"}})",
      "{}",
  };
}

}  // namespace

Target Schema() { return {"schema", RunSchema, SchemaSeeds}; }

}  // namespace rekindle::fuzz
