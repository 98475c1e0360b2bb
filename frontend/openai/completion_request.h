#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/generator.h"
#include "core/token.h"
#include "frontend/conversation/output_syntax.h"
#include "frontend/conversation/served_model.h"
#include "frontend/grammar/grammar.h"
#include "frontend/json/request_field.h"

namespace rekindle::openai {

// The most choices in one request, which is its number of prompts times `n`.
inline constexpr int kMaxChoices = 128;

enum class CompletionKind : uint8_t { kChat, kText };

struct Prompt {
  std::vector<Token> tokens;
  // The answer's limit, which fits in the context after `tokens`. For kText it may be 0.
  int max_tokens = 0;
  std::string echo;  // The text that each of the prompt's choices starts with, for `echo`.
};

// A checked request to /v1/chat/completions or /v1/completions.
struct CompletionRequest {
  CompletionKind kind = CompletionKind::kChat;
  std::string model_name;       // ReadCompletionRequest() leaves this to its caller.
  std::vector<Prompt> prompts;  // There is at least one.
  int n = 1;                    // The number of choices for each prompt.

  SamplingParams sampling;  // Its `max_tokens` is unused, because each Prompt has its own.
  std::shared_ptr<const Grammar> grammar;  // It is null if the answer is unconstrained.
  OutputSyntax syntax;
  std::string salt;
  std::string session;
  int priority = 0;

  std::vector<std::string> stop_strings;  // No stop string is empty.
  bool include_stop = false;
  bool skip_special_tokens = true;
  bool stream = false;
  bool include_usage = false;

  size_t choice_count() const { return prompts.size() * n; }
  const Prompt& prompt_of(size_t choice) const { return prompts[choice / n]; }
};

// Reads and checks the request's fields. It renders the chat template and tokenises the prompts, so
// it may take a while. The result is valid only if `body.status()` is OK afterwards.
CompletionRequest ReadCompletionRequest(const RequestField& body, CompletionKind kind,
                                        const ServedModel& model);

}  // namespace rekindle::openai
