#include "agent/agent.h"

#include <algorithm>
#include <utility>

#include "agent/cache/peers/peer_server.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

constexpr absl::Duration kWatchInterval = absl::Milliseconds(500);

int64_t BlockBytes(const EngineResources& resources) {
  return resources.model->program.kv.page_bytes();
}

std::vector<GpuSensor> SensorsOf(const std::vector<EngineResources>& engines) {
  std::vector<GpuSensor> sensors;
  for (const EngineResources& resources : engines) sensors.push_back(resources.sensor);
  return sensors;
}

void LogSaved(const SaveReport& saved) {
  LogInfo("shared cache: saved {} blocks; {} were there already", saved.written,
          saved.there_already);
  if (saved.unsaved() <= 0) return;
  LogWarning("shared cache: {} of {} blocks may be unsaved: {}", saved.unsaved(), saved.held,
             saved.obstacle);
}

}  // namespace

StatusOr<std::unique_ptr<Agent>> Agent::Start(AgentOptions options, Metrics& metrics,
                                              ReportSink reports) {
  std::unique_ptr<Agent> agent(new Agent(options, metrics, std::move(reports)));
  options.cache.engines = static_cast<int>(options.engines.size());
  const int64_t host_bytes = options.cache.host_bytes;
  RETURN_IF_ERROR(agent->StartCache(std::move(options.cache), options.engines.at(0), metrics));
  for (const EngineResources& resources : options.engines) {
    options.scheduling.host_blocks =
        host_bytes / BlockBytes(resources) / std::ssize(options.engines);
    RETURN_IF_ERROR(agent->StartEngine(options.scheduling, resources));
  }
  agent->WatchSteps();
  agent->cost_sampler_.Start(agent->engines_);
  return agent;
}

Agent::Agent(const AgentOptions& options, Metrics& metrics, ReportSink reports)
    : model_digest_(options.model_digest),
      flush_timeout_(options.flush_timeout),
      drain_(std::move(reports)),
      metrics_(metrics, static_cast<int>(options.engines.size()), options.scheduling),
      cost_sampler_(options.prices, options.power, options.node_share_file,
                    SensorsOf(options.engines), metrics) {}

Agent::~Agent() {
  if (!saved_) Save(flush_timeout_);
  cost_sampler_.Stop();
  std::unique_lock lock(recall_mutex_);
  recallable_.clear();
  lock.unlock();
  engines_.clear();
}

void Agent::BeginSaving() {
  if (cache_ != nullptr) cache_->BeginSaving();
}

void Agent::Save(absl::Duration timeout) {
  watchdog_.Stop();
  const absl::Time deadline = MonotonicNow() + timeout;
  saved_ = true;
  ShutDown();
  if (cache_ == nullptr) return;
  const auto time_left = [&] { return std::max(deadline - MonotonicNow(), absl::ZeroDuration()); };
  for (const std::unique_ptr<Engine>& engine : engines_) {
    if (!engine->IsStuck(MonotonicNow())) engine->ShutAndWait(time_left() / 2);
  }
  if (const std::optional<SaveReport> saved = cache_->FinishSaving(time_left())) LogSaved(*saved);
  // The disks kept writing while the shared volume was saved, so the flush gets a moment even if
  // the time is up.
  if (!cache_->Flush(std::max(time_left(), absl::Milliseconds(100)))) {
    LogWarning("the disk did not take every cached block in time; the rest will be computed again");
  }
}

void Agent::ServeBlocks(ServerRequest request, std::shared_ptr<Responder> responder) {
  if (peer_server_ == nullptr) return responder->Send({404, {}, "this agent's cache is off"});
  peer_server_->Serve(request, std::move(responder));
}

void Agent::Recall(const BlockKey& key, const std::shared_ptr<void>& until_offered) {
  const std::lock_guard lock(recall_mutex_);
  for (Engine* engine : recallable_) {
    if (!engine->IsStuck(MonotonicNow())) engine->StoreAgain(key, until_offered);
  }
}

Status Agent::StartCache(CacheOptions options, const EngineResources& resources, Metrics& metrics) {
  options.model_digest = model_digest_;
  options.kv_format = resources.device->kv_format(resources.model->program.kv.type());
  options.block_bytes = BlockBytes(resources);
  options.shape = resources.model->program.kv.shape();
  const int64_t memory_bytes = TieredCache::MemoryBytes(options);
  if (memory_bytes == 0) return OkStatus();
  auto memory = resources.device->AllocateHost(memory_bytes);
  RETURN_IF_ERROR(WithContext(memory.status(), "cannot set up the host cache"));
  cache_ = std::make_unique<TieredCache>(
      options, *std::move(memory), metrics,
      [this](std::vector<BlockChange> changes, const PerTier<Link>& links) {
        drain_.Report({.engine = {}, .changes = std::move(changes), .links = links});
      },
      [this](const BlockKey& key, std::shared_ptr<void> until) { Recall(key, until); });
  peer_server_ = std::make_unique<PeerServer>(options, *cache_, metrics);
  return OkStatus();
}

Status Agent::StartEngine(SchedulerOptions options, const EngineResources& resources) {
  const int index = static_cast<int>(engines_.size());
  options.engine_name = fmt::format("engine-{}", index);
  options.vocab = resources.model->program.vocab;
  options.blocks = resources.blocks;
  options.block_bytes = BlockBytes(resources);
  options.shape = resources.model->program.kv.shape();
  auto backend = resources.device->NewBackend(
      *resources.model, {.blocks = resources.blocks,
                         .step_tokens = options.max_step_tokens,
                         .step_slices = std::min(options.max_running, options.max_step_tokens),
                         .context_tokens = options.context_tokens,
                         .threads = resources.threads,
                         .warms_up = true});
  RETURN_IF_ERROR(WithContext(backend.status(), "cannot start " + options.engine_name));
  const auto observer = [this, index](EngineStatus status) {
    metrics_.Observe(index, status);
    if (cache_ != nullptr) cache_->OnDevice(status.changes);
    drain_.Report({EngineReport{index, status.load}, std::move(status.changes), {}});
  };
  ASSIGN_OR_RETURN(engines_.emplace_back(),
                   Engine::Start(std::move(options), resources.model->program.kv,
                                 *std::move(backend), cache_.get(), observer));
  const std::lock_guard lock(recall_mutex_);
  recallable_.push_back(engines_.back().get());
  return OkStatus();
}

Status Agent::CheckRequest(const GenerateRequest& request) const {
  if (request.model_digest != model_digest_) {
    return Unavailable("the request was tokenised for another model than this agent's");
  }
  if (!request.engine || *request.engine < 0 || *request.engine >= std::ssize(engines_)) {
    return Unavailable("the request names none of this agent's {} engines", engines_.size());
  }
  return OkStatus();
}

std::unique_ptr<Generation> Agent::Generate(GenerateRequest request, EventSink sink) {
  if (Status status = CheckRequest(request); !status.ok()) {
    sink(Failed{std::move(status)});
    return nullptr;
  }
  std::shared_ptr<void> stream = drain_.BeginStream();
  if (stream == nullptr) {
    sink(Failed{Unavailable("the agent is stopping")});
    return nullptr;
  }
  Engine& engine = *engines_[*request.engine];
  EventSink pricing = [this, stream = std::move(stream),
                       sink = std::move(sink)](GenerateEvent event) {
    if (auto* token = std::get_if<SampledToken>(&event)) cost_sampler_.Price(token->usage);
    if (auto* finished = std::get_if<Finished>(&event)) cost_sampler_.Price(finished->usage);
    sink(std::move(event));
  };
  return engine.Generate(std::move(request), std::move(pricing));
}

void Agent::ShutDown() {
  for (const std::unique_ptr<Engine>& engine : engines_) engine->ShutDown();
}

void Agent::DeclareTenant(const std::string& tenant) {
  metrics_.Declare(tenant);
  cost_sampler_.Declare(tenant);
}

bool Agent::HasStuckEngine() const {
  return std::ranges::any_of(engines_,
                             [](const auto& engine) { return engine->IsStuck(MonotonicNow()); });
}

void Agent::WatchSteps() {
  for (int index = 0; index < std::ssize(engines_); ++index) {
    drain_.SetStuck(index, engines_[index]->IsStuck(MonotonicNow()));
  }
  watchdog_.PostAfter(kWatchInterval, [this] { WatchSteps(); });
}

}  // namespace rekindle
