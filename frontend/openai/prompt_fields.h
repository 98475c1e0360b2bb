// Turns the `messages` or `prompt` of a request into tokens. These functions record any error in
// the RequestField that they are given.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "frontend/conversation/served_model.h"
#include "frontend/json/request_field.h"

namespace rekindle::openai {

// Renders the body's `messages` with the chat template, and tokenises the result. If a client's
// text spells a control token, it stays plain text.
std::vector<Token> ReadChatPrompt(const RequestField& body, const ServedModel& model);

// Tokenises `text`, which is the body's `prompt` or one of its items.
std::vector<Token> ReadTextPrompt(const RequestField& body, const RequestField& text,
                                  const ServedModel& model);

// These return the response bodies of /tokenize and /detokenize.
std::string Tokenize(const RequestField& body, const ServedModel& model);
std::string Detokenize(const RequestField& body, const ServedModel& model);

}  // namespace rekindle::openai
