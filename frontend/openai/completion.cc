// Every event is posted to the server's thread, so nothing here needs a lock. The headers of a
// streamed response are held back until all of its choices have been accepted or some have to wait
// for room, so that a refused request still gets its own HTTP status.
#include "frontend/openai/completion.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/clock.h"
#include "core/base/log.h"
#include "frontend/grammar/grammar_constraint.h"
#include "frontend/openai/choice_decoder.h"
#include "frontend/openai/completion_writer.h"
#include "frontend/server/choice_launcher.h"
#include "frontend/server/responses.h"
#include "frontend/server/usage_logger.h"

namespace rekindle::openai {
namespace {

// The largest response that is not streamed. Only log-probabilities can make one this large.
constexpr size_t kMaxUnstreamedBytes = size_t{64} << 20;
// Once a stream has this much to send, its headers no longer wait for the other choices.
constexpr size_t kMaxEarlyBytes = size_t{1} << 20;

std::vector<int> PromptSizes(const CompletionRequest& request) {
  std::vector<int> sizes;
  for (const Prompt& prompt : request.prompts)
    sizes.push_back(static_cast<int>(prompt.tokens.size()));
  return sizes;
}

class Completion : public std::enable_shared_from_this<Completion> {
 public:
  Completion(ApiCall call, CompletionRequest request, ModelBinding binding, RequestMetrics& metrics,
             std::shared_ptr<UsageLogger> usage, std::function<void()> start_over)
      : call_(std::move(call)),
        request_(std::move(request)),
        binding_(std::move(binding)),
        metrics_(metrics),
        usage_(std::move(usage)),
        start_over_(std::move(start_over)),
        writer_(request_, call_.id, tokenizer()),
        launcher_(PromptSizes(request_), request_.n),
        unfinished_(request_.choice_count()) {
    streams_.reserve(request_.choice_count());
    for (size_t i = 0; i < request_.choice_count(); ++i) {
      // Constructing a decoder reads its whole prompt, so the later choices of a prompt copy the
      // first.
      streams_.push_back({.decoder = i % request_.n == 0 ? ChoiceDecoder(request_, i, tokenizer())
                                                         : streams_.back().decoder});
    }
  }

  void Start() {
    if (call_.responder->disconnected()) return static_cast<void>(Finish(kClientClosedRequest));
    call_.responder->OnDisconnect([self = shared_from_this()] {
      if (!self->finished_) self->Finish(kClientClosedRequest);
    });
    LaunchChoices();
  }

 private:
  struct Stream {
    ChoiceDecoder decoder;
    std::unique_ptr<Generation> generation = nullptr;
    absl::Time last_token = absl::InfinitePast();
    bool accepted = false;
  };

  void LaunchChoices() {
    while (!finished_) {
      const std::optional<ChoiceLauncher::Launch> launch = launcher_.Next();
      if (!launch) return;
      GenerateRequest request = RequestFor(launch->choice);
      request.was_accepted = launch->was_accepted;
      std::unique_ptr<Generation>& generation = streams_[launch->choice].generation;
      generation = binding_.generator->Generate(std::move(request), SinkFor(launch->choice));
      // The generator has failed the choice, and the event is already posted.
      if (generation == nullptr) return;
    }
  }

  GenerateRequest RequestFor(size_t index) const {
    GenerateRequest request;
    request.id = streams_.size() == 1 ? call_.id : fmt::format("{}-{}", call_.id, index);
    request.model_digest = binding_.model->digest;
    request.prompt = request_.prompt_of(index).tokens;
    request.sampling = request_.sampling;
    // A prompt that asks for no tokens is still computed and counted. The engine is asked for one
    // token, which is dropped.
    request.sampling.max_tokens = std::max(request_.prompt_of(index).max_tokens, 1);
    // The seed depends only on the choice's index within its prompt, so a prompt gets the same
    // choices in a batch as alone.
    request.sampling.seed += index % request_.n;
    if (request_.grammar) {
      request.constraint = MakeGrammarConstraint(
          request_.grammar, binding_.model->text.vocabulary_index, request_.sampling.stop_tokens);
    }
    request.tenant = call_.tenant;
    request.salt = request_.salt;
    request.session = request_.session;
    request.priority = request_.priority;
    return request;
  }

  EventSink SinkFor(size_t index) {
    return [self = shared_from_this(), index](GenerateEvent event) {
      self->usage_->Observe(index, event);
      self->call_.responder->Post([self, index, event = std::move(event)]() mutable {
        if (self->finished_) return;
        std::visit([&](auto& what) { self->On(index, std::move(what)); }, event);
        self->LaunchChoices();
      });
    };
  }

  void On(size_t index, Accepted accepted) {
    streams_[index].accepted = true;
    launcher_.OnAccepted(index);
    start_over_ = nullptr;
    if (!accepted.engine.empty()) engines_.insert(std::move(accepted.engine));
    if (launcher_.has_accepted_all() || launcher_.is_deferring()) BeginStream();
  }

  void BeginStream() {
    if (!request_.stream || std::exchange(streaming_, true)) return;
    ServerResponse response = {200,
                               {{"content-type", "text/event-stream; charset=utf-8"},
                                {"cache-control", "no-cache"},
                                {"x-accel-buffering", "no"},  // Otherwise nginx buffers the events.
                                {"x-request-id", call_.id}},
                               std::exchange(early_events_, {})};
    call_.responder->Begin(WithEngines(std::move(response)));
  }

  void On(size_t index, SampledToken token) {
    Stream& stream = streams_[index];
    if (stream.decoder.ended() || request_.prompt_of(index).max_tokens == 0) return;
    const absl::Time now = MonotonicNow();
    if (stream.decoder.token_count() > 0) {
      metrics_.ObserveNextToken(now - stream.last_token);
    } else {
      if (!std::exchange(had_token_, true)) metrics_.ObserveFirstToken(now - call_.arrival);
      launcher_.OnPromptComputed(index);
    }
    stream.last_token = now;
    usage_->CountOutput(index);
    Emit(index, stream.decoder.Push(std::move(token)));
    // The engine does not know about stop strings, so the generation is cancelled here. Its last
    // event still arrives, with the usage.
    if (stream.decoder.hit_stop_string()) stream.generation.reset();
  }

  void On(size_t index, const Finished& finished) {
    Stream& stream = streams_[index];
    if (!stream.decoder.ended()) {
      if (finished.reason == FinishReason::kCancelled) {
        return Fail(Unavailable("the engine stopped before the answer was complete"));
      }
      launcher_.OnPromptComputed(index);
      const bool wants_tokens = request_.prompt_of(index).max_tokens > 0;
      Emit(index, stream.decoder.Finish(wants_tokens ? finished.reason : FinishReason::kLength));
    }
    OnChoiceEnded();
  }

  void On(size_t index, const Failed& failed) {
    if (streams_[index].decoder.ended()) return OnChoiceEnded();
    if (streams_[index].accepted || !absl::IsResourceExhausted(failed.status) ||
        !launcher_.OnRefused(index)) {
      return Fail(failed.status);
    }
    if (launcher_.is_deferring()) BeginStream();
  }

  void Emit(size_t index, const ChoiceDelta& delta) {
    if (streaming_) return call_.responder->Write(writer_.Event(index, delta));
    if (request_.stream) {
      early_events_ += writer_.Event(index, delta);
      if (early_events_.size() > kMaxEarlyBytes) BeginStream();
      return;
    }
    writer_.Collect(index, delta);
    if (writer_.collected_bytes() > kMaxUnstreamedBytes) {
      Fail(WithParam(InvalidArgument("the response exceeds {} MiB; stream it, or ask for less",
                                     kMaxUnstreamedBytes >> 20),
                     "stream"));
    }
  }

  void OnChoiceEnded() {
    launcher_.OnEnded();
    if (--unfinished_ > 0 || finished_) return;
    const TokenCounts counts = Finish(200);
    if (!streaming_) return call_.Send(WithEngines(JsonResponse(writer_.Body(counts))));
    call_.responder->Write(writer_.LastEvents(counts));
    call_.responder->End();
  }

  void Fail(const Status& error) {
    if (start_over_ && absl::IsUnavailable(error)) {
      Cancel();
      return start_over_();
    }
    ServerResponse response = ErrorResponse(error);
    if (response.status == 500) LogError("request {} failed: {}", call_.id, Message(error));
    Finish(response.status);
    if (!streaming_) return call_.Send(WithEngines(std::move(response)));
    call_.responder->Write(fmt::format("event: error\ndata: {}\n\n", response.body));
    call_.responder->End();
  }

  // Cancels every generation. Events that arrive afterwards are dropped.
  void Cancel() {
    finished_ = true;
    for (Stream& stream : streams_) stream.generation.reset();
  }

  TokenCounts Finish(int status) {
    Cancel();
    metrics_.CountRequest(call_.tenant, status);
    const RequestLogEntry entry = usage_->Finish(status);
    TokenCounts counts;
    counts.prompt = entry.prompt_tokens;
    counts.cached = entry.cached_tokens;
    counts.completion = entry.output_tokens;
    return counts;
  }

  ServerResponse WithEngines(ServerResponse response) const {
    if (!engines_.empty()) {
      response.headers.emplace_back("x-rekindle-engine", fmt::to_string(fmt::join(engines_, ", ")));
    }
    return response;
  }

  const Tokenizer& tokenizer() const { return *binding_.model->text.tokenizer; }

  const ApiCall call_;
  const CompletionRequest request_;
  const ModelBinding binding_;
  RequestMetrics& metrics_;
  const std::shared_ptr<UsageLogger> usage_;
  std::function<void()> start_over_;
  CompletionWriter writer_;
  ChoiceLauncher launcher_;
  std::vector<Stream> streams_;  // There is one for each choice.
  std::set<std::string> engines_;
  // The events that were produced before the stream's headers were sent.
  std::string early_events_;
  size_t unfinished_;
  bool had_token_ = false;
  bool streaming_ = false;  // Whether the stream's headers have been sent.
  bool finished_ = false;
};

}  // namespace

void RunCompletion(ApiCall call, CompletionRequest request, ModelBinding binding,
                   RequestMetrics& metrics, const std::shared_ptr<RequestLog>& log,
                   std::function<void()> start_over) {
  const auto usage =
      std::make_shared<UsageLogger>(RequestLogEntry{call.id, call.tenant, binding.labels},
                                    call.arrival, PromptSizes(request), request.n, log);
  std::make_shared<Completion>(std::move(call), std::move(request), std::move(binding), metrics,
                               usage, std::move(start_over))
      ->Start();
}

}  // namespace rekindle::openai
