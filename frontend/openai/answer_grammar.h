#pragma once

#include <memory>

#include "frontend/grammar/grammar.h"
#include "frontend/openai/answer_parser.h"
#include "frontend/openai/field.h"
#include "frontend/openai/json_schema.h"
#include "frontend/openai/tools.h"
#include "frontend/tokenizer/tokenizer.h"

namespace rekindle::openai {

// Returns the grammar of the answers that the request's output format, a forced `tool_choice` and
// strict tools allow. Thinking is free. Returns null if any answer will do, or if an error was
// recorded in `body`.
std::shared_ptr<const Grammar> ReadAnswerGrammar(const Field& body, const ToolOffer& offer,
                                                 const AnswerSyntax& syntax,
                                                 const Tokenizer& tokenizer,
                                                 SchemaRules::MentionTest prompt_mentions);

}  // namespace rekindle::openai
