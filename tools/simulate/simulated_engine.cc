#include "tools/simulate/simulated_engine.h"

#include <utility>

#include "tools/simulate/ablations.h"

namespace rekindle {
namespace {

constexpr Nanos kLoopLatency = 1'000'000;

SchedulerOptions OptionsFor(const SimulationContext& context, const SimulatedCache& cache) {
  const HardwareProfile& hardware = context.hardware;
  SchedulerOptions options;
  options.vocab = TokenRange().first + TokenRange().count;
  options.context_tokens = static_cast<int>(hardware.context_tokens);
  options.blocks = static_cast<int>(hardware.device_cache / context.block_bytes);
  options.block_bytes = context.block_bytes;
  options.shape = context.shape;
  options.block_tokens = hardware.block_tokens;
  options.max_running = context.deployment.max_num_seqs;
  options.max_waiting = context.deployment.max_queue;
  options.max_step_tokens = context.deployment.max_batch_tokens;
  options.target_itl = hardware.slo_itl;
  options.target_ttft = hardware.slo_ttft;
  options.pipeline_depth = static_cast<int>(hardware.pipeline_depth);
  options.has_store = cache.enabled();
  options.host_blocks = cache.host_blocks() / hardware.gpus_per_node;
  options.reuse = {context.deployment.eviction, {kSimulatedToolCall}, context.sketch};
  ApplyAblations(context, options);
  return options;
}

}  // namespace

SimulatedEngine::SimulatedEngine(SimulationContext& context, SimulatedCache& cache,
                                 Listener& listener)
    : context_(context),
      cache_(cache),
      listener_(listener),
      scheduler_(OptionsFor(context, cache)) {
  for (const int tokens : kCalibrationTokens) {
    const StepWork work = StepWork().Add(0, tokens, context.window);
    scheduler_.Calibrate(work, absl::Seconds(context.hardware.step.Seconds(work, 1)));
  }
}

void SimulatedEngine::Add(RequestId id, GenerateRequest request, std::vector<BlockKey> keys) {
  scheduler_.Add(id, std::move(request), std::move(keys), context_.clock.time());
  PlanNow();
}

void SimulatedEngine::Cancel(RequestId id) {
  scheduler_.Cancel(id);
  PlanSoon();
}

void SimulatedEngine::StoreAgain(std::span<const BlockKey> keys) {
  for (const BlockKey& key : keys) scheduler_.StoreAgain(key);
  PlanNow();
}

AgentReport SimulatedEngine::TakeReport(int index) {
  scheduler_.SetLinks(context_.LinkOf(to_device_, pcie_time_), cache_.links());
  EngineLoad load = scheduler_.DescribeLoad(context_.clock.time());
  if (!context_.Has(Mechanism::kResumeRouting)) load.shape = {};
  return {EngineReport{index, load}, std::exchange(changes_, {}), {}};
}

void SimulatedEngine::PlanSoon() {
  if (std::exchange(plan_is_due_, true)) return;
  context_.clock.After(kLoopLatency, [this] {
    plan_is_due_ = false;
    PlanNow();
  });
}

void SimulatedEngine::PlanNow() {
  if (scheduler_.has_waiting()) {
    scheduler_.SetLinks(context_.LinkOf(to_device_, pcie_time_), cache_.links());
  }
  SchedulerPlan plan = scheduler_.NextPlan(context_.clock.time());
  if (!writes_once_) RewriteEvicted(plan.changes);
  if (plan.step) RunStep(*plan.step);
  for (StoreLookup& lookup : plan.lookups) StartLookup(std::move(lookup));
  cache_.ExpectLoads(plan.expected_loads);
  for (const BlockTransfer& load : plan.loads) StartLoad(load);
  for (HostPrefetch& ahead : plan.prefetches) cache_.Prefetch(ahead.source, std::move(ahead.keys));
  for (const BlockTransfer& store : plan.stores) StartStore(store);
  for (const PrefixUse& use : plan.touches) cache_.Touch(use);
  cache_.OnDevice(plan.changes);
  changes_.insert(changes_.end(), plan.changes.begin(), plan.changes.end());
  for (auto& [id, event] : plan.events) listener_.OnEvent(id, std::move(event));
  if (plan.step && scheduler_.can_queue_step()) PlanNow();
}

void SimulatedEngine::RunStep(const Step& step) {
  if (context_.deployment.faults) context_.broken_invariant.Update(scheduler_.Audit());
  StepWork work;
  std::vector<SampledToken> drawn;
  for (const Slice& slice : step.slices) {
    work.Add(slice.position, std::ssize(slice.tokens), context_.window);
    if (!slice.sample) continue;
    drawn.push_back({slice.sample->edits.empty() ? kSimulatedToken : kSimulatedToolCall, 0, {}});
  }
  const int draws = static_cast<int>(drawn.size());
  const double plain_s = context_.hardware.step.Seconds(work, draws);
  const Nanos duration = slowdown_ * SecondsToNanos(plain_s - near_memory_.Plan(step).saved_s);
  context_.clock.At(gpu_.Reserve(context_.clock.now(), duration),
                    [this, drawn = std::move(drawn)]() mutable {
                      scheduler_.OnStep(std::move(drawn), context_.clock.time());
                      PlanNow();
                    });
}

void SimulatedEngine::StartLookup(StoreLookup lookup) {
  cache_.Lookup(std::move(lookup.keys), std::move(lookup.tenant), std::move(lookup.peer),
                [this, id = lookup.request](StoredPrefix stored) {
                  scheduler_.OnLookup(id, std::move(stored), context_.clock.time());
                  PlanNow();
                });
}

void SimulatedEngine::StartLoad(const BlockTransfer& load) {
  cache_.Load(load.key, load.hint, [this, id = load.id](const SlotAnswer& answer) {
    const auto end = [this, id](std::optional<Tier> source) {
      scheduler_.OnLoad(id, source);
      PlanSoon();
    };
    if (!answer.slot) return end(std::nullopt);
    VirtualClock& clock = context_.clock;
    if (!overlaps_) {
      cache_.EndLoad(*answer.slot);
      return clock.At(gpu_.Reserve(clock.now(), blocking_time_),
                      [this, end, source = answer.source] {
                        stopped_ += blocking_time_;
                        end(source);
                      });
    }
    clock.At(to_device_.Reserve(clock.now(), pcie_time_),
             [this, end, slot = *answer.slot, source = answer.source] {
               cache_.EndLoad(slot);
               end(source);
             });
  });
}

void SimulatedEngine::StartStore(const BlockTransfer& store) {
  const auto group = static_cast<size_t>(store.kind.group);
  cache_.Store(store.key, store.to_disk, [this, group, id = store.id](const SlotAnswer& answer) {
    const auto end = [this, id] {
      scheduler_.OnStore(id);
      PlanSoon();
    };
    if (!answer.slot) return end();
    ++stored_pages_[group];
    VirtualClock& clock = context_.clock;
    clock.At(to_host_.Reserve(clock.now(), pcie_time_), [this, end, slot = *answer.slot] {
      cache_.EndStore(slot, !context_.Happens(context_.faults.failed_transfer));
      end();
    });
  });
}

// Models a cache that writes a block whenever the device evicts it. The block's place cannot be
// filled until it has crossed PCIe, so loads queue behind that copy.
void SimulatedEngine::RewriteEvicted(const std::vector<BlockChange>& changes) {
  for (const BlockChange& change : changes) {
    if (change.held || !cache_.enabled()) continue;
    to_device_.Reserve(context_.clock.now(), pcie_time_);
    cache_.ChargeDiskWrite();
  }
}

}  // namespace rekindle
