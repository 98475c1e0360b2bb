#include "tools/simulate/simulated_engine.h"

#include <utility>

#include "tools/simulate/ablations.h"

namespace rekindle {
namespace {

constexpr Nanos kLoopLatency = 1'000'000;

SchedulerOptions OptionsFor(const SimulationContext& world, const SimulatedCache& cache) {
  const HardwareProfile& hardware = world.hardware;
  SchedulerOptions options;
  options.vocab = TokenRange().first + TokenRange().count;
  options.context_tokens = static_cast<int>(hardware.context_tokens);
  options.blocks = static_cast<int>(hardware.device_cache / world.block_bytes);
  options.block_bytes = world.block_bytes;
  options.max_running = world.deployment.max_num_seqs;
  options.max_waiting = world.deployment.max_queue;
  options.max_step_tokens = world.deployment.max_batch_tokens;
  options.target_itl = hardware.slo_itl;
  options.target_ttft = hardware.slo_ttft;
  options.pipeline_depth = static_cast<int>(hardware.pipeline_depth);
  options.has_store = cache.enabled();
  options.host_blocks = cache.host_blocks() / hardware.gpus_per_node;
  options.reuse = {world.deployment.eviction, {kSimulatedToolCall}, world.sketch};
  ApplyAblations(world, options);
  return options;
}

}  // namespace

SimulatedEngine::SimulatedEngine(SimulationContext& world, SimulatedCache& cache,
                                 Listener& listener)
    : world_(world), cache_(cache), listener_(listener), scheduler_(OptionsFor(world, cache)) {
  for (const int tokens : kCalibrationTokens) {
    const StepWork work = StepWork().Add(0, tokens);
    scheduler_.Calibrate(work, absl::Seconds(world.hardware.step.Seconds(work, 1)));
  }
}

void SimulatedEngine::Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys,
                          Pull pull) {
  if (pull.peer != nullptr) pulls_[id] = pull;
  scheduler_.Add(id, std::move(request), std::move(keys), world_.timeline.time());
  PlanNow();
}

void SimulatedEngine::Cancel(RequestId id) {
  scheduler_.Cancel(id);
  PlanSoon();
}

AgentReport SimulatedEngine::TakeReport(int index) {
  scheduler_.SetLinks(world_.Describe(to_device_, pcie_time_), cache_.links());
  return {EngineReport{index, scheduler_.Load(world_.timeline.time())},
          std::exchange(changes_, {}),
          {}};
}

void SimulatedEngine::PlanSoon() {
  if (std::exchange(plan_is_due_, true)) return;
  world_.timeline.After(kLoopLatency, [this] {
    plan_is_due_ = false;
    PlanNow();
  });
}

void SimulatedEngine::PlanNow() {
  if (scheduler_.has_waiting()) {
    scheduler_.SetLinks(world_.Describe(to_device_, pcie_time_), cache_.links());
  }
  Plan plan = scheduler_.NextPlan(world_.timeline.time());
  if (!writes_once_) RewriteEvicted(plan.changes);
  if (plan.step) RunStep(*plan.step);
  for (Lookup& lookup : plan.lookups) StartLookup(std::move(lookup));
  cache_.ExpectLoads(plan.expected_loads);
  for (const BlockTransfer& load : plan.loads) StartLoad(load);
  for (HostPrefetch& warm : plan.prefetches) cache_.Prefetch(warm.source, std::move(warm.keys));
  for (const BlockTransfer& store : plan.stores) StartStore(store);
  for (const PrefixUse& visit : plan.touches) cache_.Touch(visit);
  cache_.OnDevice(plan.changes);
  changes_.insert(changes_.end(), plan.changes.begin(), plan.changes.end());
  for (const auto& [id, event] : plan.events) listener_.OnEvent(id, event);
  if (plan.step && scheduler_.can_queue_step()) PlanNow();
}

void SimulatedEngine::RunStep(const Step& step) {
  if (world_.deployment.faults) world_.broken_invariant.Update(scheduler_.Audit());
  StepWork work;
  std::vector<SampledToken> drawn;
  for (const Slice& slice : step.slices) {
    work.Add(slice.position, std::ssize(slice.tokens));
    if (!slice.sample) continue;
    drawn.push_back({slice.sample->edits.empty() ? kSimulatedToken : kSimulatedToolCall, 0, {}});
  }
  const int draws = static_cast<int>(drawn.size());
  const double plain_s = world_.hardware.step.Seconds(work, draws);
  const Nanos duration = slowdown_ * SecondsToNanos(plain_s - near_memory_.Plan(step).saved_s);
  world_.timeline.At(gpu_.Reserve(world_.timeline.now(), duration),
                     [this, drawn = std::move(drawn)]() mutable {
                       scheduler_.OnStep(std::move(drawn), world_.timeline.time());
                       PlanNow();
                     });
}

void SimulatedEngine::StartLookup(Lookup lookup) {
  const auto found = pulls_.extract(lookup.request);
  const Pull pull = found ? found.mapped() : Pull();
  cache_.Lookup(std::move(lookup.keys), std::move(lookup.tenant), pull.peer, pull.blocks,
                [this, id = lookup.request](StoredPrefix stored) {
                  scheduler_.OnLookup(id, std::move(stored), world_.timeline.time());
                  PlanNow();
                });
}

void SimulatedEngine::StartLoad(const BlockTransfer& load) {
  cache_.Load(load.key, [this, load](std::optional<SimulatedCache::Loaded> loaded) {
    const auto end = [this, id = load.id](std::optional<Tier> source) {
      scheduler_.OnLoad(id, source);
      PlanSoon();
    };
    if (!loaded) return end(std::nullopt);
    VirtualClock& timeline = world_.timeline;
    if (!overlaps_) {
      cache_.EndLoad(load.key, *loaded);
      return timeline.At(gpu_.Reserve(timeline.now(), blocking_time_),
                         [this, end, source = loaded->source] {
                           stopped_ += blocking_time_;
                           end(source);
                         });
    }
    timeline.At(to_device_.Reserve(timeline.now(), pcie_time_),
                [this, end, key = load.key, block = *loaded] {
                  cache_.EndLoad(key, block);
                  end(block.source);
                });
  });
}

void SimulatedEngine::StartStore(const BlockTransfer& store) {
  cache_.Store(store.key, store.to_disk, [this, id = store.id](const SlotAnswer& answer) {
    const auto end = [this, id] {
      scheduler_.OnStore(id);
      PlanSoon();
    };
    if (!answer.slot) return end();
    VirtualClock& timeline = world_.timeline;
    timeline.At(to_host_.Reserve(timeline.now(), pcie_time_), [this, end, slot = *answer.slot] {
      cache_.EndStore(slot, !world_.Happens(world_.faults.failed_transfer));
      end();
    });
  });
}

// An evicted block's place cannot be filled until it has crossed PCIe, so loads queue behind that.
void SimulatedEngine::RewriteEvicted(const std::vector<BlockChange>& changes) {
  for (const BlockChange& change : changes) {
    if (change.held || !cache_.enabled()) continue;
    to_device_.Reserve(world_.timeline.now(), pcie_time_);
    cache_.Rewrite();
  }
}

}  // namespace rekindle
