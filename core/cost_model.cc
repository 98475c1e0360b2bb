#include "core/cost_model.h"

#include <algorithm>

#include "core/token.h"

namespace rekindle {
namespace {

// This cap keeps u / (1 - u) in FirstTokensDelayed() finite on a saturated engine: at most 19.
constexpr double kMaxUtilisation = 0.95;
// The weight of a delay to a running answer, against that of a delay to a first token. It is small
// because the delay is spread over all of the answer's tokens. At full weight, long prompts would
// queue behind each other on the engines with the fewest answers.
constexpr double kAnswerWeight = 0.02;

// Pages stream through the links at once, so the slowest link decides.
double TransferSeconds(const RequestDemand& demand, const EngineLoad& engine,
                       const PerTier<Link>& links) {
  int64_t stored_bytes = 0;
  double seconds = 0;
  for (const Tier tier : kTiers) {
    if (tier == Tier::kDevice) continue;
    const int64_t bytes = demand.PagesIn(tier, engine.shape) * engine.block_bytes;
    stored_bytes += bytes;
    if (tier > Tier::kHost) seconds = std::max(seconds, links[tier].SecondsToDeliver(bytes));
  }
  return std::max(seconds, engine.host_link.SecondsToDeliver(stored_bytes));
}

double PrefillSeconds(const RequestDemand& demand, const EngineLoad& engine) {
  const int position = std::min(demand.resume_point() * engine.block_tokens, demand.tokens - 1);
  return engine.step_time.SliceSeconds(position, demand.tokens - position);
}

// Returns the time to compute the first `blocks` of the blocks that are below the host tier.
double FrontSeconds(const RequestDemand& demand, const EngineLoad& engine, int64_t blocks) {
  const int64_t nearer = demand.held_blocks[Tier::kDevice] + demand.held_blocks[Tier::kHost];
  return engine.step_time.SliceSeconds(nearer * engine.block_tokens, blocks * engine.block_tokens);
}

// Returns `demand` without the first `blocks` of the blocks that are below the host tier.
RequestDemand WithoutFront(RequestDemand demand, int blocks) {
  for (const Tier tier : kTiers) {
    const int taken = tier > Tier::kHost ? std::min(blocks, demand.held_blocks[tier]) : 0;
    demand.held_blocks[tier] -= taken;
    blocks -= taken;
  }
  return demand;
}

// Returns `demand` as it is if it resumes at its near point. That point's checkpoint is taken to be
// on the device if all of the blocks before it are.
RequestDemand AtNearPoint(const RequestDemand& demand) {
  RequestDemand near{demand.tokens, demand.max_output_tokens, {}};
  near.held_blocks[Tier::kDevice] = std::min(demand.near_point, demand.held_blocks[Tier::kDevice]);
  near.held_blocks[Tier::kHost] = demand.near_point - near.held_blocks[Tier::kDevice];
  if (near.held_blocks[Tier::kHost] > 0) {
    for (const int pages : demand.checkpoint_pages.values) {
      near.checkpoint_pages[Tier::kHost] += pages;
    }
  }
  return near;
}

// A plan for restoring a cached prefix. See BlocksToRecompute().
struct Restore {
  int front = 0;  // The cached blocks that are computed instead of loaded.
  double front_s = 0;
  double transfer_s = 0;  // The time of the loads, of which a plain model spends front_s computing.
};

Restore PlanAllOrNothing(const RequestDemand& demand, const EngineLoad& engine,
                         const PerTier<Link>& links, const Restore& whole) {
  const int64_t blocks = demand.resume_point() - demand.near_point;
  if (blocks <= 0) return whole;
  const Restore nothing{
      static_cast<int>(blocks),
      engine.step_time.SliceSeconds(int64_t{demand.near_point} * engine.block_tokens,
                                    blocks * engine.block_tokens),
      TransferSeconds(AtNearPoint(demand), engine, links)};
  const double computed_s = std::max(engine.backlog_s, nothing.transfer_s) + nothing.front_s;
  return whole.transfer_s <= computed_s ? whole : nothing;
}

Restore PlanRestore(const RequestDemand& demand, const EngineLoad& engine,
                    const PerTier<Link>& links, double prefill_s) {
  const double spare_s = engine.target_ttft_s / 2 - prefill_s;
  const auto will_do = [&](const Restore& restore) {
    return restore.transfer_s <= std::max(spare_s, engine.backlog_s + restore.front_s);
  };
  const auto with_front = [&](int blocks) {
    return Restore{blocks, FrontSeconds(demand, engine, blocks),
                   TransferSeconds(WithoutFront(demand, blocks), engine, links)};
  };
  const Restore whole{.transfer_s = TransferSeconds(demand, engine, links)};
  if (will_do(whole)) return whole;
  if (!engine.shape.is_plain()) return PlanAllOrNothing(demand, engine, links, whole);
  int high =
      demand.resume_point() - demand.held_blocks[Tier::kDevice] - demand.held_blocks[Tier::kHost];
  if (high == 0) return whole;
  for (int low = 1; low < high;) {
    const int middle = (low + high) / 2;
    if (will_do(with_front(middle))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return with_front(high);
}

// Returns how many requests get their first token later because of one more prefill. They are the
// requests that wait now, plus those that arrive before the engine has caught up. In a queue at
// utilisation u, the latter number u / (1 - u).
double FirstTokensDelayed(const EngineLoad& engine) {
  const double utilisation = std::min(engine.utilisation, kMaxUtilisation);
  return engine.waiting + utilisation / (1 - utilisation);
}

// Returns the wait for `blocks` blocks and for a slot in the batch. It assumes that the running
// requests release their blocks and slots at an even rate, over the time that one answer takes.
double SecondsUntilItFits(int blocks, const EngineLoad& engine) {
  const auto short_blocks = static_cast<double>(
      engine.pinned_blocks + engine.expected_extra_blocks + blocks - engine.blocks);
  const double short_places = engine.running + engine.waiting + 1 - engine.max_running;
  const double turnovers =
      std::max({0.0, short_blocks / engine.blocks, short_places / engine.max_running});
  return turnovers * engine.expected_output_tokens * engine.decode_step_s;
}

// Returns the cost to other requests of the blocks that this one holds. It is the request's share
// of the pool, times the time that its answer takes, times the share of the pool that is in use.
double HoldingSeconds(const RequestDemand& demand, const EngineLoad& engine) {
  const double share = static_cast<double>(ExpectedBlocks(demand, engine)) / engine.blocks;
  const double pressure = static_cast<double>(engine.pinned_blocks) / engine.blocks;
  return pressure * share * ExpectedOutputTokens(demand, engine) * engine.decode_step_s;
}

}  // namespace

int BlocksToRecompute(const RequestDemand& demand, const EngineLoad& engine,
                      const PerTier<Link>& links) {
  return PlanRestore(demand, engine, links, PrefillSeconds(demand, engine)).front;
}

RequestCost EstimateCost(const RequestDemand& demand, const EngineLoad& engine,
                         const PerTier<Link>& links) {
  RequestCost cost;
  cost.wait_s = engine.backlog_s;

  const double prefill_s = PrefillSeconds(demand, engine);
  const Restore restore = PlanRestore(demand, engine, links, prefill_s);
  const double overlap_s = engine.shape.is_plain() ? restore.front_s : 0;
  cost.transfer_s = std::max(0.0, restore.transfer_s - overlap_s);
  cost.compute_s = restore.front_s + prefill_s;

  const int blocks = ExpectedBlocks(demand, engine);
  // A request shares the blocks that are on the device, but works on a copy of a snapshot.
  const int shared = demand.held_blocks[Tier::kDevice] * engine.shape.full_pages +
                     std::max(0, demand.checkpoint_pages[Tier::kDevice] - engine.shape.state_pages);
  const int evicted = std::max(0, blocks - shared - engine.free_blocks);
  const double restore_s =
      static_cast<double>(evicted * engine.block_bytes) / engine.host_link.bytes_per_s;
  cost.memory_s = SecondsUntilItFits(blocks, engine) + HoldingSeconds(demand, engine) +
                  engine.cached_fraction * restore_s;

  const double decode_s =
      ExpectedOutputTokens(demand, engine) * engine.step_time.SliceSeconds(demand.tokens, 1);
  cost.interference_s = FirstTokensDelayed(engine) * cost.compute_s +
                        kAnswerWeight * engine.running * (cost.compute_s + decode_s);
  return cost;
}

}  // namespace rekindle
