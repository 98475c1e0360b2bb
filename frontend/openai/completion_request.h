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

// Prompts times `n`, in one request.
inline constexpr int kMaxChoices = 128;

enum class CompletionKind : uint8_t { kChat, kText };

struct Prompt {
  std::vector<Token> tokens;
  int max_tokens = 0;  // Fits the context after `tokens`. May be 0 for kText.
  std::string echo;    // What each of its choices starts with.
};

// A checked request to /v1/chat/completions or /v1/completions.
struct CompletionRequest {
  CompletionKind kind = CompletionKind::kChat;
  std::string model_name;       // The caller sets it.
  std::vector<Prompt> prompts;  // At least one.
  int n = 1;                    // Choices for each prompt.

  SamplingParams sampling;                 // But `max_tokens` is the prompt's.
  std::shared_ptr<const Grammar> grammar;  // May be null.
  OutputSyntax syntax;
  std::string salt;
  std::string session;
  int priority = 0;

  std::vector<std::string> stop_strings;  // None is empty.
  bool include_stop = false;
  bool skip_special_tokens = true;
  bool stream = false;
  bool include_usage = false;

  size_t choice_count() const { return prompts.size() * n; }
  const Prompt& prompt_of(size_t choice) const { return prompts[choice / n]; }
};

// Renders and tokenises, so it may take a while. The result is only valid if `body.status()` is OK.
CompletionRequest ReadCompletionRequest(const RequestField& body, CompletionKind kind,
                                        const ServedModel& model);

}  // namespace rekindle::openai
