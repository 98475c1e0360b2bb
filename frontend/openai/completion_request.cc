#include "frontend/openai/completion_request.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/random/random.h"
#include "frontend/conversation/output_grammar.h"
#include "frontend/grammar/prompt_words.h"
#include "frontend/openai/prompt_fields.h"
#include "frontend/openai/response_format.h"
#include "frontend/openai/tool_fields.h"

namespace rekindle::openai {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kDefaultTextTokens = 16;
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxStopBytes = 256;
constexpr size_t kMaxStopTokens = 1024;
constexpr size_t kMaxBiases = 4096;
constexpr size_t kMaxKeyBytes = 1024;
constexpr size_t kMaxEchoBytes = size_t{4} << 20;  // The most echoed text, summed over all choices.
// A lower temperature is treated as 0. Dividing the logits by it could overflow, and would pick the
// likeliest token anyway.
constexpr float kMinTemperature = 1e-5F;

// A field of OpenAI's or vLLM's API that is not implemented and would change the answer. A request
// that has it is refused, unless its value is one of `harmless`, which have no effect.
struct Unsupported {
  std::string_view name;
  std::array<std::string_view, 2> harmless{};
};

constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"allowed_token_ids"},
    {"audio"},
    {"bad_words", {"[]"}},
    {"banned_strings", {"[]"}},
    {"custom_logit_processor"},
    {"function_call", {R"("none")", R"("auto")"}},
    {"logits_processors", {"[]"}},
    {"modalities", {R"(["text"])"}},
    {"moderation"},
    {"prompt_embeds"},
    {"prompt_logprobs"},
    {"reasoning_effort", {R"("medium")"}},
    {"store", {"false"}},
    {"suffix", {R"("")"}},
    {"truncate_prompt_tokens"},
    {"use_beam_search", {"false"}},
    {"verbosity", {R"("medium")"}},
    {"web_search_options"},
});

void RefuseUnsupported(const RequestField& body) {
  for (const auto& [name, harmless] : kUnsupported) {
    const RequestField field = body[name];
    if (!field.present() || field.Is(harmless[0]) || field.Is(harmless[1])) continue;
    field.Unsupported(harmless[0].empty() ? "is not supported"
                                          : fmt::format("is only supported as {}", harmless[0]));
  }
}

std::string ReadShortString(const RequestField& field, size_t max_bytes) {
  const std::string_view text = field.String().value_or("");
  if (text.size() <= max_bytes) return std::string(text);
  field.Invalid(fmt::format("has {} bytes; the limit is {}", text.size(), max_bytes));
  return "";
}

std::vector<std::string> ReadStopStrings(const RequestField& stop) {
  std::vector<std::string> strings;
  for (const RequestField& item :
       stop.is_array() ? stop.Items(kMaxStopStrings) : std::vector{stop}) {
    std::string text = ReadShortString(item, kMaxStopBytes);
    if (!text.empty()) strings.push_back(std::move(text));
  }
  return strings;
}

std::vector<Token> ReadStopTokens(const RequestField& body, const ServedModel& model) {
  const RequestField field = body["stop_token_ids"];
  std::vector<Token> tokens = field.Tokens(model.vocab_size);
  if (tokens.size() > kMaxStopTokens) {
    field.Invalid(fmt::format("has {} entries; the limit is {}", tokens.size(), kMaxStopTokens));
  }
  if (!body["ignore_eos"].Bool().value_or(false)) {
    tokens.insert(tokens.end(), model.end_tokens.begin(), model.end_tokens.end());
  }
  return tokens;
}

std::vector<std::pair<Token, float>> ReadLogitBias(const RequestField& field, int vocab_size) {
  std::vector<std::pair<Token, float>> biases;
  for (const auto& [key, bias] : field.Members(kMaxBiases)) {
    Token token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocab_size) {
      field.Invalid(fmt::format("has the key \"{}\", but token ids run from 0 to {}", Excerpt(key),
                                vocab_size - 1));
    }
    biases.emplace_back(token, bias.Number(-100, 100).value_or(0));
  }
  return biases;
}

std::optional<int> ReadLogprobs(const RequestField& body, CompletionKind kind) {
  if (kind == CompletionKind::kText) return body["logprobs"].Integer(0, kMaxTopLogprobs);
  const int top = body["top_logprobs"].Integer(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].Bool().value_or(false)) return top;
  if (top > 0) body["top_logprobs"].Invalid("needs logprobs to be true");
  return std::nullopt;
}

SamplingParams ReadSampling(const RequestField& body, CompletionKind kind,
                            const ServedModel& model) {
  const SamplingParams& defaults = model.sampling_defaults;
  SamplingParams sampling;
  sampling.temperature = body["temperature"].Number(0, 2).value_or(defaults.temperature);
  if (sampling.temperature < kMinTemperature) sampling.temperature = 0;
  sampling.top_p = body["top_p"].Number(0, 1).value_or(defaults.top_p);
  sampling.top_k = std::max(0, body["top_k"].Integer(-1, kMaxInt).value_or(defaults.top_k));
  sampling.min_p = body["min_p"].Number(0, 1).value_or(defaults.min_p);
  sampling.presence_penalty = body["presence_penalty"].Number(-2, 2).value_or(0);
  sampling.frequency_penalty = body["frequency_penalty"].Number(-2, 2).value_or(0);
  sampling.repetition_penalty =
      body["repetition_penalty"].Number(0.01, 100).value_or(defaults.repetition_penalty);
  sampling.logit_bias = ReadLogitBias(body["logit_bias"], model.vocab_size);
  thread_local absl::BitGen random;
  sampling.seed = body["seed"].Integer64().value_or(absl::Uniform<uint64_t>(random));
  sampling.min_tokens = body["min_tokens"].Integer(0, kMaxInt).value_or(0);
  sampling.stop_tokens = ReadStopTokens(body, model);
  sampling.top_logprobs = ReadLogprobs(body, kind);
  return sampling;
}

// Returns the most tokens that may follow a prompt of `prompt_tokens`, which came from the field
// `source`.
int ReadMaxTokens(const RequestField& body, CompletionKind kind, const RequestField& source,
                  size_t prompt_tokens, int context) {
  const bool chat = kind == CompletionKind::kChat;
  const RequestField newer = body["max_completion_tokens"];
  const RequestField limit = newer.present() ? newer : body["max_tokens"];
  const std::optional<int> asked = limit.Integer(chat ? 1 : 0, kMaxInt);
  const int room = context - static_cast<int>(prompt_tokens);
  if (prompt_tokens == 0) source.Invalid("is empty; it needs at least one token");
  if (room < 1) {
    source.RecordError(OutOfRange(
        "the prompt has {} tokens but this model's context is {}, answer included; shorten it",
        prompt_tokens, context));
  } else if (asked > room) {
    limit.RecordError(OutOfRange(
        "the prompt has {} tokens and {} more are asked for, but this model's context is {}; "
        "shorten the prompt or ask for at most {}",
        prompt_tokens, *asked, context, room));
  }
  return asked.value_or(chat ? room : std::min(room, kDefaultTextTokens));
}

// Returns one field for each prompt. `prompt` is a text, a list of token ids, or a batch of either.
std::vector<RequestField> SplitBatch(const RequestField& prompt) {
  const RequestField first = prompt.Item(0);
  return first.is_string() || first.is_array() ? prompt.Items(kMaxChoices) : std::vector{prompt};
}

Prompt ReadPrompt(const RequestField& body, CompletionKind kind, const RequestField& source,
                  const ServedModel& model) {
  Prompt prompt;
  if (kind == CompletionKind::kChat) {
    prompt.tokens = ReadChatPrompt(body, model);
  } else {
    prompt.tokens =
        source.is_array() ? source.Tokens(model.vocab_size) : ReadTextPrompt(body, source, model);
  }
  prompt.max_tokens = ReadMaxTokens(body, kind, source, prompt.tokens.size(), model.max_model_len);
  if (body["echo"].Bool().value_or(false) && body.status().ok()) {
    prompt.echo = source.is_string()
                      ? std::string(source.String().value_or(""))
                      : model.text.tokenizer->Decode(prompt.tokens, /*skip_special=*/false);
  }
  return prompt;
}

void CheckCombinations(const RequestField& body, const CompletionRequest& request,
                       size_t prompt_count) {
  if (prompt_count * request.n > kMaxChoices) {
    body["n"].Invalid(fmt::format("times {} prompts makes {} choices; the limit is {}",
                                  prompt_count, prompt_count * request.n, kMaxChoices));
  }
  if (body["best_of"].Integer(0, kMaxInt) > request.n) {
    body["best_of"].Unsupported("is not supported above n");
  }
  if (!body["echo"].Bool().value_or(false)) return;
  if (request.kind == CompletionKind::kChat) body["echo"].Unsupported("is not supported for chat");
  if (request.sampling.top_logprobs) {
    body["echo"].Unsupported("is not supported with logprobs, as prompt tokens are not scored");
  }
}

void ReadOutputConstraints(const RequestField& body, const ServedModel& model,
                           CompletionRequest& request) {
  const bool chat = request.kind == CompletionKind::kChat;
  if (!chat && body["tools"].Item(0).present()) body["tools"].Unsupported("is for chat only");
  const ToolChoice tool_choice = ReadToolChoice(body, model.text.output_format);
  if (!body.status().ok()) return;
  if (chat) request.syntax = OutputSyntaxFor(model.text, tool_choice, request.prompts[0].tokens);
  const Tokenizer& tokenizer = *model.text.tokenizer;
  PromptWords words([&] {
    std::string text;
    for (const Prompt& prompt : request.prompts) {
      text += tokenizer.Decode(prompt.tokens, /*skip_special=*/false) + '\n';
    }
    return text;
  });
  request.grammar =
      BuildOutputGrammar(ReadResponseFormat(body), tool_choice, body["tools"], request.syntax,
                         tokenizer, [&](std::string_view name) { return words.Mentions(name); });
  if (request.grammar && request.sampling.stop_tokens.empty()) {
    body["ignore_eos"].Invalid("leaves no token that could end a constrained answer");
  }
}

}  // namespace

CompletionRequest ReadCompletionRequest(const RequestField& body, CompletionKind kind,
                                        const ServedModel& model) {
  CompletionRequest request;
  request.kind = kind;
  RefuseUnsupported(body);
  request.n = body["n"].Integer(1, kMaxChoices).value_or(1);
  request.sampling = ReadSampling(body, kind, model);
  request.salt = ReadShortString(body["cache_salt"], kMaxKeyBytes);
  request.session = ReadShortString(body["prompt_cache_key"], kMaxKeyBytes);
  request.priority = body["priority"].Integer(-kMaxInt, kMaxInt).value_or(0);
  request.stop_strings = ReadStopStrings(body["stop"]);
  request.include_stop = body["include_stop_str_in_output"].Bool().value_or(false);
  request.skip_special_tokens = body["skip_special_tokens"].Bool().value_or(true);
  request.stream = body["stream"].Bool().value_or(false);
  request.include_usage = body["stream_options"]["include_usage"].Bool().value_or(false);

  const std::vector<RequestField> sources = kind == CompletionKind::kChat
                                                ? std::vector{body["messages"]}
                                                : SplitBatch(body["prompt"].Required());
  CheckCombinations(body, request, sources.size());
  size_t echo_bytes = 0;
  for (const RequestField& source : sources) {
    const Prompt& prompt = request.prompts.emplace_back(ReadPrompt(body, kind, source, model));
    echo_bytes += prompt.echo.size() * request.n;
    if (echo_bytes > kMaxEchoBytes) {
      body["echo"].Invalid(
          fmt::format("would repeat more than {} MiB of text", kMaxEchoBytes >> 20));
    }
    if (request.sampling.min_tokens > prompt.max_tokens) {
      body["min_tokens"].Invalid(fmt::format("is {}, but the answer may have only {} tokens",
                                             request.sampling.min_tokens, prompt.max_tokens));
    }
  }
  ReadOutputConstraints(body, model, request);
  return request;
}

}  // namespace rekindle::openai
