// Builds the grammar that constrains a whole answer: its reasoning, its tool calls and its JSON.
#pragma once

#include <memory>
#include <optional>

#include "frontend/conversation/output_syntax.h"
#include "frontend/conversation/tool_choice.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/json_schema_compiler.h"
#include "frontend/json/request_field.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle {

// A request for an answer in JSON.
struct ResponseFormat {
  RequestField source;                 // The field of the request that asks for it.
  std::optional<RequestField> schema;  // Without a schema, any JSON object is allowed.
  // If the schema was sent as a string, this holds the JSON that `schema` refers to.
  std::shared_ptr<const OrderedJson> parsed;
};

// Returns the grammar of the answers that `format` and `tool_choice` allow. The reasoning is not
// constrained. Returns null if the request needs no grammar, or if its body has an error. An error
// that belongs to no single schema is recorded in `format->source` or in `tools_field`, which is
// the field that lists the tools.
std::shared_ptr<const Grammar> BuildOutputGrammar(const std::optional<ResponseFormat>& format,
                                                  const ToolChoice& tool_choice,
                                                  const RequestField& tools_field,
                                                  const OutputSyntax& syntax,
                                                  const Tokenizer& tokenizer,
                                                  JsonSchemaCompiler::MentionTest prompt_mentions);

}  // namespace rekindle
