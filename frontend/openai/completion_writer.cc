#include "frontend/openai/completion_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "absl/time/clock.h"
#include "frontend/json/json.h"
#include "frontend/tokenizer/unicode.h"

namespace rekindle::openai {
namespace {

void AddToList(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

std::span<const uint8_t> BytesOf(const Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.Bytes(token);
  return {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

// Returns the token's text as a JSON string. A token that is not valid UTF-8 is written as
// "bytes:\xNN", as OpenAI does, so that such tokens stay distinct.
std::string TokenJson(const Tokenizer& tokenizer, Token token) {
  const std::span<const uint8_t> bytes = BytesOf(tokenizer, token);
  const bool is_text = tokenizing::IsUtf8(tokenizer.Bytes(token));
  return is_text ? QuoteJson(tokenizer.Bytes(token))
                 : QuoteJson(fmt::format("bytes:\\x{:02x}", fmt::join(bytes, "\\x")));
}

// JSON has no infinity, so OpenAI writes -9999 in its place.
std::string LogprobJson(float logprob) {
  return fmt::format("{}", logprob > -9999 ? logprob : -9999.0F);
}

std::string ChatTokenMembers(const Tokenizer& tokenizer, Token token, float logprob) {
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", TokenJson(tokenizer, token),
                     LogprobJson(logprob), fmt::join(BytesOf(tokenizer, token), ","));
}

std::string ChatEntry(const Tokenizer& tokenizer, const SampledToken& sampled) {
  std::string top;
  for (const auto& [token, logprob] : sampled.top) {
    AddToList(top, fmt::format("{{{}}}", ChatTokenMembers(tokenizer, token, logprob)));
  }
  return fmt::format(R"({{{},"top_logprobs":[{}]}})",
                     ChatTokenMembers(tokenizer, sampled.token, sampled.logprob), top);
}

// Returns an object that maps the texts of the likeliest tokens, and of the sampled one, to their
// log-probabilities. If two tokens have the same text, the likelier one is kept.
std::string TopByText(const Tokenizer& tokenizer, const SampledToken& sampled) {
  std::vector<TokenLogprob> candidates = sampled.top;
  candidates.push_back({sampled.token, sampled.logprob});
  std::vector<std::string> keys;
  std::string members;
  for (const auto& [token, logprob] : candidates) {
    const std::string key = TokenJson(tokenizer, token);
    if (std::ranges::count(keys, key) > 0) continue;
    keys.push_back(key);
    AddToList(members, fmt::format("{}:{}", key, LogprobJson(logprob)));
  }
  return fmt::format("{{{}}}", members);
}

std::string_view FinishJson(std::optional<FinishReason> finish, bool has_called) {
  if (!finish) return "null";
  if (finish == FinishReason::kLength) return R"("length")";
  return has_called ? R"("tool_calls")" : R"("stop")";
}

std::string CallJson(const ToolCall& call, bool streamed) {
  return fmt::format(R"({{{}"id":{},"type":"function","function":{{"name":{},"arguments":{}}}}})",
                     streamed ? fmt::format(R"("index":{},)", call.index) : "", QuoteJson(call.id),
                     QuoteJson(call.name), QuoteJson(call.arguments));
}

std::string UsageJson(const TokenCounts& counts) {
  return fmt::format(R"({{"prompt_tokens":{0},"completion_tokens":{1},"total_tokens":{2},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{3}}},)"
                     R"("prompt_cache_hit_tokens":{3},"prompt_cache_miss_tokens":{4}}})",
                     counts.prompt, counts.completion, counts.prompt + counts.completion,
                     counts.cached, counts.prompt - counts.cached);
}

std::string_view ObjectName(const CompletionRequest& request) {
  if (request.kind == CompletionKind::kText) return "text_completion";
  return request.stream ? "chat.completion.chunk" : "chat.completion";
}

}  // namespace

size_t CompletionWriter::Content::size_bytes() const {
  return text.size() + 2 * reasoning.size() + calls.size() + tokens.size() + logprobs.size() +
         tops.size() + offsets.size();
}

CompletionWriter::CompletionWriter(const CompletionRequest& request, std::string_view id,
                                   const Tokenizer& tokenizer)
    : request_(&request),
      tokenizer_(&tokenizer),
      head_(fmt::format(R"("id":{},"object":"{}","created":{},"model":{})", QuoteJson(id),
                        ObjectName(request), absl::ToUnixSeconds(absl::Now()),
                        QuoteJson(request.model_name))),
      collected_(request.stream ? 0 : request.choice_count()) {}

std::string CompletionWriter::Event(size_t choice, const ChoiceDelta& delta) const {
  const auto event = [&](const Content& content, bool with_role) {
    return fmt::format("data: {{{},\"choices\":[{}]}}\n\n", head_,
                       ChoiceJson(choice, content, with_role));
  };
  Content content;
  // The role is sent in a chunk of its own, because OpenAI's client counts the log-probabilities of
  // a choice's first chunk twice. That chunk is not sent before the first token exists, because
  // load generators treat the first chunk, whatever it holds, as the first token.
  const std::string opening = chat() && delta.first ? event(content, /*with_role=*/true) : "";
  Add(delta, content);
  return opening + event(content, /*with_role=*/false);
}

std::string CompletionWriter::LastEvents(const TokenCounts& counts) const {
  std::string events;
  if (request_->include_usage) {
    events = fmt::format("data: {{{},\"choices\":[],\"usage\":{}}}\n\n", head_, UsageJson(counts));
  }
  return events + "data: [DONE]\n\n";
}

void CompletionWriter::Collect(size_t choice, const ChoiceDelta& delta) {
  Content& content = collected_[choice];
  collected_bytes_ -= content.size_bytes();
  Add(delta, content);
  collected_bytes_ += content.size_bytes();
}

std::string CompletionWriter::Body(const TokenCounts& counts) const {
  std::string choices;
  for (size_t i = 0; i < collected_.size(); ++i) {
    AddToList(choices, ChoiceJson(i, collected_[i], /*with_role=*/true));
  }
  return fmt::format(R"({{{},"choices":[{}],"usage":{}}})", head_, choices, UsageJson(counts));
}

void CompletionWriter::Add(const ChoiceDelta& delta, Content& content) const {
  content.text += delta.text;
  content.reasoning += delta.reasoning;
  for (const ToolCall& call : delta.calls)
    AddToList(content.calls, CallJson(call, request_->stream));
  content.finish = delta.finish;
  content.has_called = delta.has_called;
  if (!delta.scored) return;
  if (chat()) return AddToList(content.tokens, ChatEntry(*tokenizer_, *delta.scored));
  AddToList(content.tokens, TokenJson(*tokenizer_, delta.scored->token));
  AddToList(content.logprobs, LogprobJson(delta.scored->logprob));
  AddToList(content.tops, TopByText(*tokenizer_, *delta.scored));
  AddToList(content.offsets, std::to_string(delta.text_offset));
}

std::string CompletionWriter::LogprobsJson(const Content& content) const {
  if (!request_->sampling.top_logprobs) return "null";
  if (chat()) return fmt::format(R"({{"content":[{}],"refusal":null}})", content.tokens);
  return fmt::format(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
      content.tokens, content.logprobs, content.tops, content.offsets);
}

std::string CompletionWriter::ChoiceJson(size_t index, const Content& content,
                                         bool with_role) const {
  const std::string text = QuoteJson(content.text);
  std::string extras;
  if (!content.reasoning.empty()) {
    // Clients differ in which of these two names they read.
    extras =
        fmt::format(R"(,"reasoning":{0},"reasoning_content":{0})", QuoteJson(content.reasoning));
  }
  if (!content.calls.empty()) extras += fmt::format(R"(,"tool_calls":[{}])", content.calls);
  std::string member;
  if (!chat()) {
    member = fmt::format(R"("text":{})", text);
  } else if (request_->stream) {
    member = fmt::format(R"("delta":{{{}"content":{}{}}})",
                         with_role ? R"("role":"assistant",)" : "", text, extras);
  } else {
    member = fmt::format(R"("message":{{"role":"assistant","content":{},"refusal":null{}}})",
                         content.has_called && content.text.empty() ? "null" : text, extras);
  }
  return fmt::format(R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", index, member,
                     LogprobsJson(content), FinishJson(content.finish, content.has_called));
}

}  // namespace rekindle::openai
