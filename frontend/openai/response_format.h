// Reads the fields with which a request asks for a constrained answer. Every LLM server has its own
// names for them, and a client that sends one relies on it. So each known name is either enforced
// or refused, and never ignored.
#pragma once

#include <optional>

#include "frontend/conversation/output_grammar.h"
#include "frontend/json/request_field.h"

namespace rekindle::openai {

// Returns nothing if the request asks for no JSON. A constraint that cannot be enforced, such as a
// regular expression, is recorded as an error in `body`, and so are two different schemas.
std::optional<ResponseFormat> ReadResponseFormat(const RequestField& body);

}  // namespace rekindle::openai
