// From the text in a request's body to tokens. Errors are recorded in the Field.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "frontend/conversation/served_model.h"
#include "frontend/json/request_field.h"

namespace rekindle::openai {

// `messages` through the chat template. A control token's spelling in them stays text.
std::vector<Token> ReadChatPrompt(const RequestField& body, const ServedModel& model);

// `text`, which is the body's `prompt` or one of its items.
std::vector<Token> ReadTextPrompt(const RequestField& body, const RequestField& text,
                                  const ServedModel& model);

// The responses of /tokenize and /detokenize.
std::string Tokenize(const RequestField& body, const ServedModel& model);
std::string Detokenize(const RequestField& body, const ServedModel& model);

}  // namespace rekindle::openai
