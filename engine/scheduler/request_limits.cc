#include "engine/scheduler/request_limits.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/pool_sizing.h"

namespace rekindle {
namespace {

Status CheckTokens(const GenerateRequest& request, int vocab) {
  if (request.prompt.empty()) return InvalidArgument("the prompt has no tokens");
  std::vector<Token> named = request.sampling.stop_tokens;
  for (const auto& [token, bias] : request.sampling.logit_bias) named.push_back(token);
  for (const auto* tokens : {&request.prompt, &request.generated, &std::as_const(named)}) {
    for (const Token token : *tokens) {
      if (token >= 0 && token < vocab) continue;
      return InvalidArgument("token id {} is outside the vocabulary, 0 to {}", token, vocab - 1);
    }
  }
  return OkStatus();
}

// Returns the most tokens of the model's context that a request can reach in the pool.
int64_t PoolTokens(const SchedulerOptions& options) {
  return MostTokens(options.shape, options.blocks, options.context_tokens, options.block_tokens);
}

}  // namespace

Status CheckRequestLimits(const GenerateRequest& request, const SchedulerOptions& options) {
  RETURN_IF_ERROR(CheckTokens(request, options.vocab));
  const int64_t tokens = std::ssize(request.prompt) + std::ssize(request.generated);
  if (tokens >= options.context_tokens) {
    return OutOfRange(
        "prompt has {} tokens but this model's context is {}, answer included; "
        "shorten it",
        tokens, options.context_tokens);
  }
  if (tokens >= PoolTokens(options)) {
    return OutOfRange(
        "prompt has {} tokens but the engine's KV memory holds {}, answer included; "
        "shorten it, or raise --device-cache",
        tokens, PoolTokens(options));
  }
  return OkStatus();
}

int MaxSequenceSize(const GenerateRequest& request, const SchedulerOptions& options) {
  const int64_t wanted = std::ssize(request.prompt) + request.sampling.max_tokens;
  return static_cast<int>(std::min(wanted, PoolTokens(options)));
}

}  // namespace rekindle
