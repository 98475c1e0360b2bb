#include "tools/simulate/simulation.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "tools/report/length_check.h"
#include "tools/simulate/run_statistics.h"
#include "tools/simulate/simulated_cluster.h"
#include "tools/workload/workload.h"

namespace rekindle {
namespace {

// No transfer or deadline takes an hour, so a run without any event for that long is stuck.
constexpr Nanos kStuckAfter = 3'600'000'000'000;
// A refusal must take some time, or a client would try again and again while the clock stood still.
constexpr Nanos kRefusalDelay = 1'000'000;
constexpr Nanos kNoWakeUp = std::numeric_limits<Nanos>::max();

// Applies Disturbance::kHotPrompt, unless that would make the request too long for the context.
void AddHotPrompt(WorkloadRequest& request, int64_t context_tokens) {
  constexpr PromptSegment kHotPrompt = {.content = 1, .length = 16'384};
  const int tokens = PromptLength(request.prompt) + request.answer.length + kHotPrompt.length;
  if (MixBits(request.session, 0) % 5 == 0 || tokens >= context_tokens) return;
  request.prompt.insert(request.prompt.begin(), kHotPrompt);
}

// Earlier answers in the prompt get the tokens that the simulated model gave, so they can be hits.
GenerateRequest RequestFor(const WorkloadRequest& wanted) {
  GenerateRequest request;
  request.prompt = PromptTokens(wanted.prompt);
  auto next = request.prompt.begin();
  for (const PromptSegment& segment : wanted.prompt) {
    if (segment.is_answer) std::fill_n(next, segment.length, kSimulatedToken);
    next += segment.length;
  }
  request.sampling.max_tokens = wanted.answer.length;
  request.sampling.temperature = 0;
  request.session = std::to_string(wanted.session);
  if (wanted.calls_tool) request.sampling.logit_bias = {{kSimulatedToolCall, 100}};
  return request;
}

// The simulator has no model, so each token gets a random embedding. Two prompts are then similar
// as far as they have tokens in common.
std::shared_ptr<const TokenSketch> RandomSketch() {
  const auto sketch = std::make_shared<TokenSketch>();
  PromptEmbedding row;
  for (int token = 0; token < TokenRange().first + TokenRange().count; ++token) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = static_cast<float>(UnitInterval(MixBits(MixBits(0, token), i)) - 0.5);
    }
    sketch->AddToken(row);
  }
  return sketch;
}

// Plays the clients of one run: sends a workload's requests to a cluster, and times the answers.
class Simulation final : SimulatedCluster::Clients {
 public:
  Simulation(SimulationContext& context, const WorkloadSpec& spec, const EarlyStop& early_stop)
      : context_(context), spec_(spec), early_stop_(early_stop), workload_(spec) {}

  StatusOr<RunReport> Run(const ReportOptions& options) {
    RETURN_IF_ERROR(cluster_.Start());
    clock_.At(ToNanos(spec_.warmup), [this] { cluster_.Disturb(); });
    clock_.After(0, [this] { SendDue(); });
    ASSIGN_OR_RETURN(const bool reached_end, RunWorkload());
    if (reached_end && context_.deployment.faults) RETURN_IF_ERROR(CheckComesToRest());

    RunReport report = Summarize(spec_, log_, options);
    report.is_simulated = true;
    report.was_interrupted = !reached_end;
    report.series += ", " + context_.deployment.policy;
    report.extras = statistics_.Extras();
    answers_.Warn("answers", "they reached the end of the context or of the device cache", report);
    return report;
  }

 private:
  using StreamId = SimulatedCluster::StreamId;

  struct Client {
    RequestRecord record;
    int asked_tokens = 0;
    Nanos last_token = 0;
    double predicted_ttft_s = 0;
  };

  // Returns false if the run stopped early.
  StatusOr<bool> RunWorkload() {
    for (; !workload_.Done(); clock_.RunNext()) {
      if (!context_.broken_invariant.ok()) return context_.broken_invariant;
      if (misses_ > early_stop_.misses || late_ > early_stop_.late) return false;
      if (in_flight_.empty()) last_event_ = clock_.now();
      if (clock_.now() - last_event_ > kStuckAfter) {
        return Internal("{} requests never ended", in_flight_.size());
      }
    }
    return true;
  }

  absl::Duration elapsed() const { return absl::Nanoseconds(clock_.now()); }

  void SendDue() {
    while (std::optional<WorkloadRequest> request = workload_.Pop(elapsed())) {
      if (context_.Has(Disturbance::kHotPrompt)) {
        AddHotPrompt(*request, context_.hardware.context_tokens);
      }
      Send(*request);
    }
    WakeWhenDue();
  }

  void WakeWhenDue() {
    const Nanos due = ToNanos(absl::Ceil(workload_.NextDue(), absl::Nanoseconds(1)));
    if (due >= wake_at_) return;
    wake_at_ = due;
    clock_.At(due, [this, due] {
      if (wake_at_ != due) return;  // An earlier timer took its place.
      wake_at_ = kNoWakeUp;
      SendDue();
    });
  }

  void Send(const WorkloadRequest& wanted) {
    const auto id = static_cast<StreamId>(wanted.id);
    GenerateRequest request = RequestFor(wanted);
    Client& client = in_flight_[id];
    client.asked_tokens = wanted.answer.length;
    client.record.is_measured = wanted.is_measured;
    client.record.due = wanted.due;
    client.record.sent = elapsed();
    client.record.input_tokens = static_cast<int>(request.prompt.size());
    statistics_.OnSent(wanted.is_measured);
    cluster_.Submit(id, std::move(request));
  }

  void OnPlaced(StreamId id, const Placement& placement) override {
    in_flight_.at(id).predicted_ttft_s = placement.predicted_ttft_s;
  }

  void OnEvent(StreamId id, const GenerateEvent& event) override {
    const Nanos now = last_event_ = clock_.now();
    Client& client = in_flight_.at(id);
    RequestRecord& record = client.record;
    if (std::holds_alternative<SampledToken>(event)) {
      if (record.output_tokens++ == 0) {
        record.first_token = elapsed();
        if (record.is_measured) JudgeFirstToken(client);
      } else if (record.is_measured) {
        log_.gaps.Add(1e-9 * static_cast<double>(now - client.last_token));
      }
      client.last_token = now;
    } else if (const auto* finished = std::get_if<Finished>(&event)) {
      record.cached_tokens = finished->usage.total_cached_tokens();
      if (finished->reason == FinishReason::kCancelled) record.failure = "cancelled";
      if (record.failure.empty()) answers_.Add(client.asked_tokens, record.output_tokens);
      if (record.is_measured) statistics_.OnFinished(finished->usage);
      if (record.is_measured && MissesOnlyItl(record)) ++misses_;
      End(id);
    } else if (const auto* failed = std::get_if<Failed>(&event)) {
      record.failure = absl::IsResourceExhausted(failed->status)
                           ? "the queue was full"
                           : "the prompt did not fit the context or the device cache";
      if (record.is_measured) ++misses_;
      clock_.After(kRefusalDelay, [this, id] { End(id); });
    }
  }

  void JudgeFirstToken(const Client& client) {
    const absl::Duration ttft = elapsed() - client.record.due;
    if (ttft > context_.hardware.slo_ttft) ++misses_;
    if (ttft > early_stop_.late_after) ++late_;
    statistics_.OnFirstToken(client.predicted_ttft_s, ttft);
  }

  // A report may define the inter-token latency in several ways. This divides by all the tokens,
  // which gives the lowest figure, so the request is a miss by any of them.
  bool MissesOnlyItl(const RequestRecord& record) const {
    return record.output_tokens > 1 &&
           record.first_token - record.due <= context_.hardware.slo_ttft &&
           elapsed() - record.first_token > record.output_tokens * context_.hardware.slo_itl;
  }

  void End(StreamId id) {
    RequestRecord& record =
        log_.records.emplace_back(std::move(in_flight_.extract(id).mapped().record));
    record.last_token = elapsed();
    workload_.End(static_cast<int64_t>(id), elapsed(), record.failure.empty());
    WakeWhenDue();
  }

  Status CheckComesToRest() {
    const Nanos end = clock_.now() + SecondsToNanos(60);
    while (clock_.now() < end) clock_.RunNext();
    for (const SimulatedCluster::Node& node : cluster_.nodes()) {
      for (const SimulatedEngine& engine : node.engines) {
        RETURN_IF_ERROR(engine.scheduler().Audit());
        if (!engine.scheduler().idle()) {
          return Internal("an engine has work after the last request");
        }
      }
    }
    return OkStatus();
  }

  SimulationContext& context_;
  VirtualClock& clock_ = context_.clock;
  const WorkloadSpec& spec_;
  const EarlyStop early_stop_;
  Workload workload_;
  SimulatedCluster cluster_{context_, *this};
  absl::flat_hash_map<StreamId, Client> in_flight_;
  Nanos wake_at_ = kNoWakeUp;
  Nanos last_event_ = 0;

  RunLog log_;
  LengthCheck answers_;
  RunStatistics statistics_{context_, cluster_};
  int64_t misses_ = 0;  // This and `late_` are compared with the limits of `early_stop_`.
  int64_t late_ = 0;
};

}  // namespace

StatusOr<RunReport> Simulate(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                             const ReportOptions& options, EarlyStop early_stop) {
  RETURN_IF_ERROR(CheckHardware(deployment.hardware));
  SimulationContext context(deployment, spec.seed);
  if (deployment.predictions.contains(PrefetchSource::kSimilar)) context.sketch = RandomSketch();
  return Simulation(context, spec, early_stop).Run(options);
}

}  // namespace rekindle
