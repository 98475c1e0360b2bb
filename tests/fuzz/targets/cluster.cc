// The input is a letter for the kind of message, followed by the message. A message that decodes is
// passed on to the placer or the scheduler, because the protocol promises that it is safe to use.
#include "controller/placement/placer.h"
#include "engine/scheduler/scheduler.h"
#include "net/cluster/protocol.h"
#include "tests/fuzz/targets/grammar_walk.h"
#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

constexpr absl::Time kNow = absl::UnixEpoch();
constexpr int kVocab = 128;

void Use(const cluster::Update& update) {
  LeastCostPolicy policy;
  Placer placer(policy);
  for (int agent = 0; agent < 2; ++agent) {
    for (const AgentReport& report : update.reports) placer.Apply(agent, report, kNow);
  }
  const std::vector<BlockKey> keys = {cluster::KeyFromHalf(1), cluster::KeyFromHalf(2)};
  for (int i = 0; i < 3; ++i) {
    const auto placement = placer.Place(keys, {3 * kBlockTokens, 100, {}}, kNow + absl::Seconds(i));
    REKINDLE_CHECK(placement.has_value() == (placer.ready_engines() > 0));
  }
}

void Use(const cluster::Commands& commands) {
  for (const auto& [stream, bytes] : commands.grammars) {
    if (const StatusOr<Grammar> grammar = Grammar::Decode(bytes); grammar.ok())
      WalkGrammar(*grammar, 0);
  }
  SchedulerOptions options;
  options.vocab = kVocab;
  options.context_tokens = 3 * kBlockTokens;
  options.blocks = 4;
  Scheduler scheduler(options);
  RequestId id = 0;
  for (const auto& [stream, request] : commands.generate) scheduler.Add(++id, request, {}, kNow);
  for (int i = 1; i <= 4; ++i) {
    const SchedulerPlan plan = scheduler.NextPlan(kNow + absl::Seconds(i));
    if (!plan.step) break;
    scheduler.OnStep(std::vector<SampledToken>(plan.step->slices.size()), kNow + absl::Seconds(i));
  }
  scheduler.DescribeLoad(kNow);
  REKINDLE_CHECK(scheduler.Audit().ok());
}

void Use(const auto& /*message*/) {}

template <typename Message>
bool RunAs(std::string_view bytes) {
  Message message;
  if (!cluster::Decode(bytes, message).ok()) return false;
  Message again;
  REKINDLE_CHECK(cluster::Decode(cluster::Encode(message), again).ok());
  Use(message);
  return true;
}

bool RunFrames(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto frame = cluster::TakeFrame(bytes);
    if (!frame.ok() || !*frame || !RunAs<cluster::Update>(**frame)) return false;
  }
  return true;
}

bool RunCluster(std::string_view input) {
  if (input.empty()) return false;
  const std::string_view bytes = input.substr(1);
  switch (input[0]) {
    case 'c':
      return RunAs<cluster::Commands>(bytes);
    case 'd':
      return RunAs<cluster::Description>(bytes);
    case 'f':
      return RunFrames(bytes);
    case 'm':
      return RunAs<ModelCard>(bytes);
    case 'p':
      return RunAs<std::vector<PlacementRecord>>(bytes);
    default:
      return RunAs<cluster::Update>(bytes);
  }
}

cluster::Update SomeUpdate(const CacheShape& shape = {}) {
  AgentReport report;
  EngineLoad& load = report.engine.emplace().load;
  load.ready = true;
  load.running = load.waiting = load.pinned_blocks = load.free_blocks = load.queued_steps = 2;
  load.accepted = load.expected_extra_blocks = load.block_bytes = load.blocks = load.max_running =
      100;
  load.backlog_s = load.decode_step_s = load.utilisation = load.expected_output_tokens = 0.5;
  load.host_link.queued_bytes = 100;
  report.changes = {{cluster::KeyFromHalf(1), Tier::kDevice, true},
                    {cluster::KeyFromHalf(2), Tier::kNvme, true}};
  load.shape = shape;
  const std::array keys = {cluster::KeyFromHalf(1), cluster::KeyFromHalf(2)};
  for (const ChainPage& page : ChainPages(shape, keys, std::array{2})) {
    if (page.of.group != CacheGroup::kFull) report.changes.push_back({page.key, Tier::kHost, true});
  }
  report.links.emplace().values.fill(load.host_link);
  cluster::Update update;
  update.reports = {report};
  update.events = {{1, Accepted{"e"}},
                   {1, SampledToken{5, -1, {{6, -2}}, {}}},
                   {1, Finished{FinishReason::kStop, {}}},
                   {2, Failed{Unavailable("gone")}}};
  update.activity.emplace();
  return update;
}

cluster::Commands SomeCommands() {
  GenerateRequest request;
  request.prompt.assign(kBlockTokens + 1, 7);
  request.generated = {8};
  request.sampling.max_tokens = 3;
  request.sampling.min_tokens = 2;
  request.sampling.frequency_penalty = 1;
  request.sampling.stop_tokens = {2};
  request.sampling.logit_bias = {{3, 1.0F}};
  request.priority = 1;
  Grammar grammar;
  const Grammar::NodeId rule = grammar.AnyText({"a", "bc"}, Grammar::kReturn);
  REKINDLE_CHECK(grammar.Finish(grammar.Call(rule, grammar.OneToken(4, Grammar::kReturn))).ok());
  const cluster::Counts counts{7, {{"tenant", {}}}, {{"tenant", 5}}};
  return {{{1, request}, {2, request}},     {3},     {}, {"tenant"},
          {{1, grammar.Encode()}, {2, ""}}, {counts}};
}

std::vector<std::string> ClusterSeeds() {
  cluster::Description description;
  description.model_names = {"m"};
  ModelCard card;
  card.text_files["tokenizer.json"] = "{}";
  std::vector<PlacementRecord> placements(1);
  placements[0].candidates.resize(1);
  const std::string update = cluster::Encode(SomeUpdate());
  return {'c' + cluster::Encode(SomeCommands()),
          'd' + cluster::Encode(description),
          'f' + cluster::Frame(update) + cluster::Frame(""),
          'm' + cluster::Encode(card),
          'p' + cluster::Encode(placements),
          'u' + update,
          'u' + cluster::Encode(SomeUpdate({1, 2, 100, 3})),
          'u' + cluster::Encode(SomeUpdate({0, 1, 100, 0}))};
}

}  // namespace

Target Cluster() { return {"cluster", RunCluster, ClusterSeeds}; }

}  // namespace rekindle::fuzz
