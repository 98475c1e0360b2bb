// Generator is the one interface between the frontend and whatever produces tokens. An engine, an
// agent and the controller's router are all Generators, so they can be stacked in any order, in one
// process or across several.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/status.h"
#include "core/tier.h"
#include "core/token.h"
#include "core/token_constraint.h"

namespace rekindle {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr std::string_view kDefaultTenant = "default";

struct SamplingParams {
  float temperature = 1;  // 0 takes the likeliest token.
  float top_p = 1;
  int top_k = 0;  // 0 keeps all tokens.
  float min_p = 0;
  // The first two penalties apply to generated tokens. The third applies to the prompt's too.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  std::vector<std::pair<Token, float>> logit_bias;
  uint64_t seed = 0;

  int max_tokens = 16;  // Both limits include the tokens in `GenerateRequest::generated`.
  int min_tokens = 0;   // No stop token can be sampled before this many tokens.
  // Any of these ends the stream, and is delivered as its last token. The frontend adds the model's
  // end tokens.
  std::vector<Token> stop_tokens;
  // If this is set, each token comes with its log-probability and those of this many of the
  // likeliest tokens.
  std::optional<int> top_logprobs;
};

// Names another agent from which a prompt's prefix can be fetched. When it last reported, its host
// and NVMe tiers held all that is needed to resume after the prompt's first `blocks` blocks.
struct PeerPrefix {
  std::string url;  // The URL of its cluster port.
  int blocks = 0;
};

struct GenerateRequest {
  std::string id;
  std::string model_digest;  // Only an engine that runs this model may take the tokens.
  std::vector<Token> prompt;
  std::vector<Token> generated;  // The tokens that a resumed stream has already delivered.
  SamplingParams sampling;
  std::shared_ptr<TokenConstraint> constraint;  // It is null if the output is unconstrained.
  std::string tenant;                           // Tenant and salt partition the cache.
  std::string salt;
  std::string session;  // This hints at which requests belong together. No cache hit depends on it.
  int priority = 0;     // Lower values go first.
  // If this is set, the engine loads the cached prefix to the device and finishes without computing
  // anything.
  bool prefetch_only = false;
  std::optional<int> engine;  // Which of an agent's engines the controller chose.
  std::optional<PeerPrefix> peer;
  // This is set if an engine has already accepted this stream, or has accepted another choice of
  // the same request. An engine admits such a stream even if its queue is full.
  bool was_accepted = false;
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;

  friend bool operator==(const TokenLogprob&, const TokenLogprob&) = default;
};

// One request's share of an engine's time. Restoring KV from the cache counts only while the device
// has nothing else to do.
struct DeviceTime {
  double prefill_s = 0;
  double restore_s = 0;
  double decode_s = 0;

  double total_s() const { return prefill_s + restore_s + decode_s; }
};

struct Usage {
  int prompt_tokens = 0;
  int output_tokens = 0;
  PerTier<int> cached_tokens;  // Prompt tokens that were not computed, by where they were found.
  // The prompt tokens that were computed. They are all that were not cached, unless the stream was
  // cancelled before its prefill ended.
  int computed_tokens = 0;
  DeviceTime device{};
  double dollars = 0;  // What the device time cost, at its agent's prices.

  void AddSpending(const Usage& other) {
    device.prefill_s += other.device.prefill_s;
    device.restore_s += other.device.restore_s;
    device.decode_s += other.device.decode_s;
    dollars += other.dollars;
  }

  int total_cached_tokens() const {
    int total = 0;
    for (const int tokens : cached_tokens.values) total += tokens;
    return total;
  }
};

// Counts tokens in an agent's metrics. The frontend calls it, because an engine cannot know which
// of its tokens reach an answer, or which streams are choices of one prompt. Thread-safe, never
// blocks, and may outlive the agent.
class TokenCounter {
 public:
  virtual ~TokenCounter() = default;

  // Counts the computed and cached tokens of `usage`.
  virtual void CountPrompt(const std::string& tenant, const Usage& usage) = 0;
  virtual void CountOutput(const std::string& tenant, int64_t tokens) = 0;
  // Asks for the counts so far to be delivered now, instead of being batched with later ones.
  virtual void Flush() {}
};

// An engine has queued the request. A request that is refused gets `Failed` instead of this event.
struct Accepted {
  std::string engine;
  // A router sets this. It passes counts to whichever agent has the stream at the time.
  std::shared_ptr<TokenCounter> counter = nullptr;
};

// Log-probabilities are the model's own: before penalties, bias, masks and temperature.
struct SampledToken {
  Token token = 0;
  float logprob = 0;              // It is set only if the request has `top_logprobs`.
  std::vector<TokenLogprob> top;  // The likeliest comes first, and ties go to the lower id.
  // Each token carries the usage so far, so that the usage is known even if the engine is lost.
  Usage usage{};

  friend bool operator==(const SampledToken& a, const SampledToken& b) {
    return a.token == b.token && a.logprob == b.logprob && a.top == b.top;
  }
};

enum class FinishReason { kStop, kLength, kCancelled };

struct Finished {
  FinishReason reason = FinishReason::kStop;
  Usage usage;
  std::string engine{};  // A router sets this to the name of the stream's last engine.
};

// A stream's last event after an error. kInvalidArgument and kOutOfRange mean that the request is
// at fault, and kResourceExhausted means that a queue is full.
struct Failed {
  Status status;
};

// A stream is `Failed` alone, or `Accepted`, any number of tokens, and `Finished` or `Failed`.
using GenerateEvent = std::variant<Accepted, SampledToken, Finished, Failed>;

// Receives a stream's events. It is called for one event at a time, on any thread, possibly before
// Generate() returns, and must not block. It is destroyed after the last event, which always comes,
// even for a cancelled stream.
using EventSink = std::function<void(GenerateEvent)>;

// A stream in progress. Destroying it cancels the stream, unless that has ended. It may be
// destroyed on any thread, and inside the sink, but must not outlive its Generator.
class Generation {
 public:
  virtual ~Generation() = default;
};

class Generator {
 public:
  virtual ~Generator() = default;

  // Starts a stream. Returns null if the stream has already failed. Thread-safe, and never blocks.
  [[nodiscard]] virtual std::unique_ptr<Generation> Generate(GenerateRequest request,
                                                             EventSink sink) = 0;

  // Returns the counter for this generator's token metrics. Only an agent, or a controller's
  // session with an agent, has one. Any other generator returns null.
  virtual std::shared_ptr<TokenCounter> token_counter() { return nullptr; }
};

}  // namespace rekindle
