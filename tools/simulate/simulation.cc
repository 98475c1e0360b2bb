#include "tools/simulate/simulation.h"

#include <cmath>
#include <deque>
#include <limits>
#include <utility>

#include "controller/placement/placer.h"
#include "tools/report/length_check.h"
#include "tools/simulate/routing_policies.h"
#include "tools/simulate/simulated_engine.h"
#include "tools/workload/workload.h"

namespace rekindle {
namespace {

// No transfer or deadline takes this long, so a run that is silent for it is stuck.
constexpr Nanos kStuckAfter = 3'600'000'000'000;
// Without one, a client that is refused would try again and again while the clock stands still.
constexpr Nanos kRefusalDelay = 1'000'000;
constexpr Nanos kNever = std::numeric_limits<Nanos>::max();

// A request that it would make too long for the context goes without.
void AddHotPrompt(WorkloadRequest& request, int64_t context_tokens) {
  constexpr PromptSegment kHotPrompt = {.content = 1, .length = 16'384};
  const int tokens = PromptLength(request.prompt) + request.answer.length + kHotPrompt.length;
  if (MixBits(request.session, 0) % 5 == 0 || tokens >= context_tokens) return;
  request.prompt.insert(request.prompt.begin(), kHotPrompt);
}

std::vector<Token> Spell(const std::vector<PromptSegment>& prompt) {
  std::vector<Token> tokens = PromptTokens(prompt);
  auto next = tokens.begin();
  for (const PromptSegment& segment : prompt) {
    if (segment.is_answer) std::fill_n(next, segment.length, kSimulatedToken);
    next += segment.length;
  }
  return tokens;
}

// There is no model, so prompts are near as far as they have the same tokens.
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

struct Controller {
  explicit Controller(std::unique_ptr<RoutingPolicy> its_policy)
      : policy(std::move(its_policy)), placer(*policy) {}

  std::unique_ptr<RoutingPolicy> policy;
  Placer placer;
};

struct Node {
  Node(SimulationContext& world, SharedVolume& shared) : cache(world, shared) {}

  SimulatedCache cache;
  std::deque<SimulatedEngine> engines;
  std::vector<std::pair<Placer*, Placement>> arrived;  // Since the last report.
  bool has_left = false;
};

// Counters that only grow, so that a difference is what happened in between.
struct Totals {
  Nanos time = 0;
  double gpu_busy = 0;
  double gpu_stopped = 0;
  double disk_read_bytes = 0;
  double disk_write_bytes = 0;
  double preemptions = 0;
  double transfer_wait_s = 0;
  double requests = 0;
};

// The clients, the controller and the nodes.
class Simulation final : SimulatedEngine::Listener {
 public:
  Simulation(SimulationContext& world, SharedVolume& shared, std::deque<Controller>& controllers,
             const WorkloadSpec& spec, const EarlyStop& patience)
      : world_(world),
        timeline_(world.timeline),
        shared_(shared),
        controllers_(controllers),
        patience_(patience),
        workload_(spec) {
    for (int i = 0; i < world.deployment.nodes; ++i) AddNode();
    timeline_.At(ToNanos(spec.warmup), [this] { Disturb(); });
  }

  // Says whether it ran to the end.
  StatusOr<bool> Run() {
    timeline_.After(0, [this] { SendDue(); });
    for (; !workload_.Done(); timeline_.RunNext()) {
      if (!world_.broken_invariant.ok()) return world_.broken_invariant;
      if (misses_ > patience_.misses || late_ > patience_.late) return false;
      if (in_flight_.empty()) last_news_ = timeline_.now();
      if (timeline_.now() - last_news_ > kStuckAfter) {
        return Internal("{} requests never ended", in_flight_.size());
      }
    }
    if (world_.deployment.faults) RETURN_IF_ERROR(CheckComesToRest());
    return true;
  }

  const RunLog& log() const { return log_; }
  const LengthCheck& answers() const { return answers_; }

  // Over the time in which measured requests arrived.
  std::vector<std::pair<std::string, double>> Extras() {
    const Totals first = first_.value_or(last_);
    const double seconds = 1e-9 * static_cast<double>(last_.time - first.time);
    if (seconds <= 0 || prompt_tokens_ == 0) return {};
    const auto gpus = static_cast<double>(world_.deployment.nodes * world_.hardware.gpus_per_node);
    std::vector<std::pair<std::string, double>> extras = {
        {"gpu_busy_fraction", 1e-9 * (last_.gpu_busy - first.gpu_busy) / gpus / seconds},
        {"nvme_read_bytes_per_s", (last_.disk_read_bytes - first.disk_read_bytes) / seconds},
        {"nvme_write_bytes_per_s", (last_.disk_write_bytes - first.disk_write_bytes) / seconds},
        {"preemptions", last_.preemptions - first.preemptions},
        {"transfer_wait_s",
         (last_.transfer_wait_s - first.transfer_wait_s) / (last_.requests - first.requests)}};
    for (const PrefetchSource source : kPrefetchSources) {
      double used = 0;
      double fetched = 0;
      for (const Node& node : nodes_) {
        const Prefetcher::Score& score = node.cache.prefetcher().score(source);
        used += static_cast<double>(score.used_blocks);
        fetched += static_cast<double>(score.used_blocks + score.wasted_blocks);
      }
      if (fetched > 0)
        extras.emplace_back(fmt::format("{}_prefetch_precision", PrefetchSourceName(source)),
                            used / fetched);
    }
    if (!world_.Has(Mechanism::kOverlap)) {
      extras.emplace_back("gpu_stopped_fraction",
                          1e-9 * (last_.gpu_stopped - first.gpu_stopped) / gpus / seconds);
    }
    for (const Tier tier : kTiers) {
      extras.emplace_back(fmt::format("{}_hit_fraction", TierName(tier)),
                          cached_tokens_[tier] / prompt_tokens_);
    }
    if (!prediction_errors_.empty()) {
      const auto median = prediction_errors_.begin() + std::ssize(prediction_errors_) / 2;
      std::ranges::nth_element(prediction_errors_, median);
      extras.emplace_back("ttft_prediction_error", *median);
    }
    return extras;
  }

 private:
  struct Client {
    RequestRecord record;
    int asked_tokens = 0;
    Nanos last_token = 0;
    double predicted_ttft_s = 0;
  };

  void AddNode() {
    Node& node = nodes_.emplace_back(world_, shared_);
    while (std::ssize(node.engines) < world_.hardware.gpus_per_node) {
      node.engines.emplace_back(world_, node.cache, static_cast<Listener&>(*this));
    }
    Report(static_cast<int>(nodes_.size()) - 1, 0);
  }

  bool Has(Disturbance disturbance) const {
    return world_.deployment.disturbances.contains(disturbance);
  }

  void Disturb() {
    if (Has(Disturbance::kSlowStorage)) nodes_[0].cache.SlowStorage(10);
    if (Has(Disturbance::kReplaceNode)) {
      AddNode();
      // After the new node's first report, so that some engine is always ready.
      timeline_.After(0, [this] {
        nodes_[0].has_left = true;
        for (Controller& controller : controllers_) controller.placer.Forget(0);
      });
    }
    if (!Has(Disturbance::kSlowGpus)) return;
    int gpu = 0;
    for (Node& node : nodes_) {
      for (SimulatedEngine& engine : node.engines) engine.SlowDown(1 + gpu++ % 2);
    }
  }

  Controller& ControllerOf(RequestId id) { return controllers_[id % controllers_.size()]; }

  absl::Duration elapsed() const { return absl::Nanoseconds(timeline_.now()); }

  void SendDue() {
    while (std::optional<WorkloadRequest> request = workload_.Pop(elapsed())) {
      if (Has(Disturbance::kHotPrompt)) AddHotPrompt(*request, world_.hardware.context_tokens);
      Send(*request);
    }
    WakeWhenDue();
  }

  void WakeWhenDue() {
    const Nanos due = ToNanos(absl::Ceil(workload_.NextDue(), absl::Nanoseconds(1)));
    if (due >= wake_at_) return;
    wake_at_ = due;
    timeline_.At(due, [this, due] {
      if (wake_at_ != due) return;
      wake_at_ = kNever;
      SendDue();
    });
  }

  void Send(const WorkloadRequest& wanted) {
    const auto id = static_cast<RequestId>(wanted.id);
    GenerateRequest request;
    request.prompt = Spell(wanted.prompt);
    request.sampling.max_tokens = wanted.answer.length;
    request.sampling.temperature = 0;
    request.session = std::to_string(wanted.session);
    if (wanted.calls_tool) request.sampling.logit_bias = {{kSimulatedToolCall, 100}};
    ++sent_;
    std::vector<BlockKey> keys;
    ExtendBlockKeys(request.tenant, request.salt, request.prompt, keys);

    in_flight_[id].asked_tokens = wanted.answer.length;
    RequestRecord& record = in_flight_[id].record;
    record.is_measured = wanted.is_measured;
    record.due = wanted.due;
    record.sent = elapsed();
    record.input_tokens = static_cast<int>(request.prompt.size());
    if (wanted.is_measured) NoteTotals();

    const RequestDemand demand{record.input_tokens, wanted.answer.length, {}};
    Controller& controller = ControllerOf(id);
    const Placement placement = *controller.placer.Place(keys, demand, timeline_.time());
    in_flight_[id].predicted_ttft_s = placement.predicted_ttft_s;
    std::optional<Placement::Peer> peer = controller.policy->OnPlaced(id);
    if (!peer) peer = placement.peer;
    SimulatedEngine::Pull pull;
    if (peer) pull = {&nodes_[peer->agent].cache, peer->blocks};
    timeline_.After(ToNanos(world_.hardware.request_overhead),
                    [this, id, placement, pull, request = std::move(request),
                     keys = std::move(keys)]() mutable {
                      Arrive(placement, id).Add(id, std::move(request), std::move(keys), pull);
                    });
  }

  SimulatedEngine& Arrive(const Placement& placement, RequestId id) {
    Node& node = nodes_[placement.address.agent];
    node.arrived.emplace_back(&ControllerOf(id).placer, placement);
    SimulatedEngine& engine = node.engines[placement.address.engine];
    if (world_.Happens(world_.faults.cancel)) {
      // Mostly early, while it is looked up, queued or loading.
      const double when = world_.Random();
      timeline_.After(SecondsToNanos(4 * when * when * when), [&engine, id] { engine.Cancel(id); });
    }
    return engine;
  }

  void OnEvent(RequestId id, const GenerateEvent& event) override {
    const Nanos now = last_news_ = timeline_.now();
    Client& client = in_flight_.at(id);
    RequestRecord& record = client.record;
    if (std::holds_alternative<SampledToken>(event)) {
      if (record.output_tokens++ == 0) {
        record.first_token = elapsed();
        ControllerOf(id).policy->OnFirstToken(id);
        if (record.is_measured) JudgeFirstToken(client);
      } else if (record.is_measured) {
        log_.gaps.Add(1e-9 * static_cast<double>(now - client.last_token));
      }
      client.last_token = now;
    } else if (const auto* finished = std::get_if<Finished>(&event)) {
      record.cached_tokens = finished->usage.total_cached_tokens();
      if (finished->reason == FinishReason::kCancelled) record.failure = "cancelled";
      if (record.failure.empty()) answers_.Add(client.asked_tokens, record.output_tokens);
      if (record.is_measured) CountPrompt(finished->usage);
      if (record.is_measured && MissesOnlyItl(record)) ++misses_;
      End(id);
    } else if (const auto* failed = std::get_if<Failed>(&event)) {
      record.failure = absl::IsResourceExhausted(failed->status)
                           ? "the queue was full"
                           : "the prompt did not fit the context or the device cache";
      if (record.is_measured) ++misses_;
      timeline_.After(kRefusalDelay, [this, id] { End(id); });
    }
  }

  void JudgeFirstToken(const Client& client) {
    const absl::Duration ttft = elapsed() - client.record.due;
    if (ttft > world_.hardware.slo_ttft) ++misses_;
    if (ttft > patience_.late_after) ++late_;
    prediction_errors_.push_back(
        std::abs(client.predicted_ttft_s / absl::ToDoubleSeconds(ttft) - 1));
  }

  // Divides by all its tokens, which no definition of the inter-token latency falls below.
  bool MissesOnlyItl(const RequestRecord& record) const {
    return record.output_tokens > 1 &&
           record.first_token - record.due <= world_.hardware.slo_ttft &&
           elapsed() - record.first_token > record.output_tokens * world_.hardware.slo_itl;
  }

  void CountPrompt(const Usage& usage) {
    prompt_tokens_ += usage.prompt_tokens;
    for (const Tier tier : kTiers) cached_tokens_[tier] += usage.cached_tokens[tier];
  }

  void End(RequestId id) {
    RequestRecord& record =
        log_.records.emplace_back(std::move(in_flight_.extract(id).mapped().record));
    record.last_token = elapsed();
    ControllerOf(id).policy->OnEnd(id);
    workload_.End(static_cast<int64_t>(id), elapsed(), record.failure.empty());
    WakeWhenDue();
  }

  // The controller hears of a node now and then, and late.
  void Report(int agent, Nanos delay) {
    Node& node = nodes_[agent];
    std::vector<AgentReport> reports;
    reports.reserve(node.engines.size() + 1);
    reports.push_back(node.cache.TakeReport());
    for (int i = 0; i < std::ssize(node.engines); ++i)
      reports.push_back(node.engines[i].TakeReport(i));
    timeline_.After(delay, [this, agent, reports = std::move(reports),
                            arrived = std::exchange(node.arrived, {})] {
      if (nodes_[agent].has_left) return;
      for (Controller& controller : controllers_) {
        for (const AgentReport& report : reports) {
          controller.placer.Apply(agent, report, timeline_.time());
        }
      }
      for (const auto& [placer, placement] : arrived) placer->Unreserve(placement);
    });
    timeline_.After(ToNanos(world_.hardware.report_interval),
                    [this, agent] { Report(agent, ToNanos(world_.hardware.report_delay)); });
  }

  // At most ten times a simulated second, since it visits every engine.
  void NoteTotals() {
    const Nanos now = timeline_.now();
    if (first_ && now - last_.time < 100'000'000) return;
    last_ = {.time = now, .requests = sent_};
    for (const Node& node : nodes_) {
      last_.disk_read_bytes += static_cast<double>(node.cache.disk_read_bytes());
      last_.disk_write_bytes += static_cast<double>(node.cache.disk_write_bytes());
      for (const SimulatedEngine& engine : node.engines) {
        last_.gpu_busy += static_cast<double>(engine.gpu().Busy(now));
        last_.gpu_stopped += static_cast<double>(engine.stopped());
        last_.transfer_wait_s += absl::ToDoubleSeconds(engine.scheduler().transfer_wait());
        last_.preemptions += static_cast<double>(engine.scheduler().preemptions());
      }
    }
    if (!first_) first_ = last_;
  }

  Status CheckComesToRest() {
    const Nanos end = timeline_.now() + SecondsToNanos(60);
    while (timeline_.now() < end) timeline_.RunNext();
    for (const Node& node : nodes_) {
      for (const SimulatedEngine& engine : node.engines) {
        RETURN_IF_ERROR(engine.scheduler().Audit());
        if (!engine.scheduler().idle())
          return Internal("an engine has work after the last request");
      }
    }
    return OkStatus();
  }

  SimulationContext& world_;
  VirtualClock& timeline_;
  SharedVolume& shared_;
  std::deque<Controller>& controllers_;
  const EarlyStop patience_;
  Workload workload_;
  std::deque<Node> nodes_;
  absl::flat_hash_map<RequestId, Client> in_flight_;
  Nanos wake_at_ = kNever;
  Nanos last_news_ = 0;

  RunLog log_;
  LengthCheck answers_;
  int64_t misses_ = 0;
  int64_t late_ = 0;
  double sent_ = 0;
  std::vector<double> prediction_errors_;
  double prompt_tokens_ = 0;
  PerTier<double> cached_tokens_;
  std::optional<Totals> first_;
  Totals last_;
};

}  // namespace

StatusOr<RunReport> Simulate(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                             const ReportOptions& options, EarlyStop patience) {
  RETURN_IF_ERROR(CheckHardware(deployment.hardware));
  SimulationContext world(deployment, spec.seed);
  if (deployment.predictions.contains(PrefetchSource::kSimilar)) world.sketch = RandomSketch();
  SharedVolume shared(deployment.hardware.shared_cache / world.block_bytes);
  std::deque<Controller> controllers;
  while (std::ssize(controllers) < deployment.controllers) {
    ASSIGN_OR_RETURN(std::unique_ptr<RoutingPolicy> policy, NewRoutingPolicy(world, shared));
    controllers.emplace_back(std::move(policy));
  }
  Simulation simulation(world, shared, controllers, spec, patience);
  ASSIGN_OR_RETURN(const bool whole, simulation.Run());
  RunReport report = Summarize(spec, simulation.log(), options);
  report.is_simulated = true;
  report.was_interrupted = !whole;
  report.series += ", " + deployment.policy;
  report.extras = simulation.Extras();
  simulation.answers().Warn("answers", "they reached the end of the context or of the device cache",
                            report);
  return report;
}

}  // namespace rekindle
