#pragma once

#include <memory>

#include "frontend/conversation/tool_call_parser.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/json_schema_compiler.h"
#include "frontend/json/request_field.h"
#include "frontend/openai/tool_fields.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle::openai {

// Returns the grammar of the answers that the request's output format, a forced `tool_choice` and
// strict tools allow. Thinking is free. Returns null if any answer will do, or if an error was
// recorded in `body`.
std::shared_ptr<const Grammar> ReadOutputGrammar(const RequestField& body, const ToolChoice& offer,
                                                 const OutputSyntax& syntax,
                                                 const Tokenizer& tokenizer,
                                                 JsonSchemaCompiler::MentionTest prompt_mentions);

}  // namespace rekindle::openai
