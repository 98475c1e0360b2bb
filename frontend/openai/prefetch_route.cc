#include "frontend/openai/prefetch_route.h"

#include <fmt/format.h>

#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "frontend/json/json.h"
#include "frontend/server/responses.h"

namespace rekindle::openai {
namespace {

class Prefetch : public std::enable_shared_from_this<Prefetch> {
 public:
  Prefetch(ApiCall call, CompletionRequest request, ModelBinding binding)
      : call_(std::move(call)), request_(std::move(request)), binding_(std::move(binding)) {}

  void Start() {
    if (call_.responder->disconnected()) return;
    call_.responder->OnDisconnect([self = shared_from_this()] { self->Cancel(); });
    const EventSink sink = [self = shared_from_this()](GenerateEvent event) {
      self->call_.responder->Post([self, event = std::move(event)] { self->On(event); });
    };
    for (const Prompt& prompt : request_.prompts) {
      GenerateRequest request;
      request.id = fmt::format("{}-{}", call_.id, generations_.size());
      request.model_digest = binding_.model->digest;
      request.prompt = prompt.tokens;
      request.sampling.max_tokens = 1;
      request.tenant = call_.tenant;
      request.salt = request_.salt;
      request.prefetch_only = true;
      prompt_tokens_ += std::ssize(prompt.tokens);
      ++unfinished_;
      generations_.push_back(binding_.generator->Generate(std::move(request), sink));
    }
  }

 private:
  void On(const GenerateEvent& event) {
    if (unfinished_ == 0) return;
    if (const auto* failed = std::get_if<Failed>(&event)) {
      Cancel();
      return call_.Send(ErrorResponse(failed->status));
    }
    const auto* finished = std::get_if<Finished>(&event);
    if (finished == nullptr) return;
    cached_tokens_ += finished->usage.total_cached_tokens();
    if (--unfinished_ > 0) return;
    Cancel();
    call_.Send(JsonResponse(fmt::format(
        R"({{"id":{},"object":"cache.prefetch","model":{},"prompt_tokens":{},"cached_tokens":{}}})",
        QuoteJson(call_.id), QuoteJson(request_.model_name), prompt_tokens_, cached_tokens_)));
  }

  // Cancels every generation. Events that arrive afterwards are dropped.
  void Cancel() {
    unfinished_ = 0;
    generations_.clear();
  }

  const ApiCall call_;
  const CompletionRequest request_;
  const ModelBinding binding_;
  std::vector<std::unique_ptr<Generation>> generations_;
  int unfinished_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
};

}  // namespace

void RunPrefetch(ApiCall call, CompletionRequest request, ModelBinding binding) {
  std::make_shared<Prefetch>(std::move(call), std::move(request), std::move(binding))->Start();
}

}  // namespace rekindle::openai
