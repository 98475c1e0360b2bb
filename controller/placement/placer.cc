#include "controller/placement/placer.h"

#include <algorithm>
#include <cmath>

#include "controller/placement/resume_sources.h"
#include "controller/placement/ttft_prediction.h"
#include "core/pool_sizing.h"
#include "core/token.h"

namespace rekindle {
namespace {

constexpr double kPlacementsRemembered = 50;
constexpr double kMaxControllers = 8;
constexpr double kFadeEverySeconds = 1;
// An idle engine is due a trial (see Placer::IsDueATrial) once this many requests per ready engine
// have been placed since it was last measured. So trials of engines that really are slow take at
// most one request in this many.
constexpr uint64_t kTurnsUntilATrial = 100;

double EpochSeconds(absl::Time time) { return absl::ToDoubleSeconds(time - absl::UnixEpoch()); }

// Returns a pseudo-random number. No two controllers place the same prompt at the same instant, so
// they get different numbers without seeds of their own.
uint64_t Chance(std::span<const BlockKey> keys, absl::Time now, uint64_t id) {
  uint64_t bits = absl::ToUnixNanos(now) + id + (keys.empty() ? 0 : keys.back().Short());
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Every prompt that an engine computes changes its step times a little, so a change shows that the
// engine has been measured.
bool StepTimesDiffer(const StepTimeModel& a, const StepTimeModel& b) {
  const StepWork work = StepWork().Add(0, kBlockTokens);
  return a.Seconds(work) != b.Seconds(work);
}

int BlocksOnTheNode(const PerTier<int>& held) {
  return held[Tier::kDevice] + held[Tier::kHost] + held[Tier::kNvme];
}

bool Fits(int tokens, const EngineLoad& engine) {
  if (engine.shape.is_plain()) return tokens < int64_t{engine.blocks} * engine.block_tokens;
  return LeastPoolPages(engine.shape, tokens + 1, engine.block_tokens) <= engine.blocks;
}

std::vector<ScoredEngine> BestScoredEngines(std::span<const Candidate> candidates,
                                            const Candidate& chosen) {
  std::vector<ScoredEngine> scored_engines;
  scored_engines.reserve(kMaxScoredEngines + 1);
  scored_engines.push_back({chosen.address, chosen.cost, chosen.demand.held_blocks});
  const auto total_s = [](const ScoredEngine& engine) { return engine.cost.total_s(); };
  for (const Candidate& other : candidates) {
    const double cost_s = other.cost.total_s();
    if (scored_engines.size() == kMaxScoredEngines && cost_s >= total_s(scored_engines.back()))
      continue;
    if (&other == &chosen) continue;
    scored_engines.insert(std::ranges::upper_bound(scored_engines.begin() + 1, scored_engines.end(),
                                                   cost_s, {}, total_s),
                          {other.address, other.cost, other.demand.held_blocks});
    if (scored_engines.size() > kMaxScoredEngines) scored_engines.pop_back();
  }
  return scored_engines;
}

}  // namespace

void Placer::Apply(int agent, const AgentReport& report, absl::Time now) {
  directory_.Apply(agent, report);
  if (agent >= std::ssize(agents_)) {
    agents_.resize(agent + 1);
    links_.resize(agent + 1);
  }
  AgentView& view = agents_[agent];
  if (report.links) view.reported_links = *report.links;
  const int index = report.engine ? report.engine->index : -1;
  if (report.engine) {
    if (index >= std::ssize(view.engines)) view.engines.resize(index + 1);
    EngineView& engine = view.engines[index];
    const EngineLoad& load = report.engine->load;
    if (engine.reported.ready && load.accepted > engine.reported.accepted) {
      all_requests_ =
          std::min(all_requests_ + static_cast<double>(load.accepted - engine.reported.accepted),
                   kMaxControllers * own_requests_);
    }
    if (StepTimesDiffer(load.step_time, engine.reported.step_time)) engine.measured_at = last_id_;
    ready_engines_ += (load.ready ? 1 : 0) - (engine.reported.ready ? 1 : 0);
    engine.reported = load;
    engine.reported_s = EpochSeconds(now);
  }
  Refresh({agent, index});
}

// Returns an estimate of the number of controllers. The others see what this one sees, and are
// likely to have chosen the same engine, so each reservation is multiplied by this number.
double Placer::EstimatedControllers() const { return std::max(1.0, all_requests_ / own_requests_); }

// This starts from the report every time, so that rounding errors cannot add up.
void Placer::Refresh(EngineAddress address) {
  AgentView& agent = agents_[address.agent];
  const double weight = EstimatedControllers();
  const auto weighted = [weight](int64_t count) {
    return std::llround(weight * static_cast<double>(count));
  };
  PerTier<Link>& links = links_[address.agent] = agent.reported_links;
  for (const EngineView& engine : agent.engines) {
    for (const auto& [id, placed] : engine.reservations) {
      for (const Tier tier : kTiers) links[tier].queued_bytes += weighted(placed.load_bytes[tier]);
    }
  }
  if (address.engine < 0) return;

  EngineView& engine = agent.engines[address.engine];
  EngineLoad& load = engine.load = engine.reported;
  engine.faded_s = engine.reported_s;
  load.waiting += static_cast<int>(weighted(std::ssize(engine.reservations)));
  for (const auto& [id, placed] : engine.reservations) {
    load.backlog_s += weight * placed.compute_s;
    load.longest_prefill_s = std::max(load.longest_prefill_s, placed.compute_s);
    load.expected_extra_blocks += weighted(placed.blocks);
    for (const int64_t bytes : placed.load_bytes.values) {
      load.host_link.queued_bytes += weighted(bytes);
    }
  }
}

void Placer::CollectCandidates(const RequestDemand& demand, absl::Time now,
                               std::span<const EngineAddress> avoid) {
  const double now_s = EpochSeconds(now);
  bool any_fits = false;
  candidates_.clear();
  for (int agent = 0; agent < std::ssize(agents_); ++agent) {
    for (int index = 0; index < std::ssize(agents_[agent].engines); ++index) {
      EngineView& view = agents_[agent].engines[index];
      const EngineAddress address{agent, index};
      if (!view.load.ready || std::ranges::count(avoid, address) > 0) continue;
      // If the request fits no engine, all remain candidates, and the chosen one refuses it with
      // the reason.
      const bool fits = Fits(demand.tokens, view.load);
      if (any_fits && !fits) continue;
      if (fits && !std::exchange(any_fits, true)) candidates_.clear();
      // An idle engine sends no reports, so its utilisation is decayed here.
      if (view.load.running == 0 && now_s - view.faded_s > kFadeEverySeconds) {
        view.load.utilisation *= std::exp((view.faded_s - now_s) / kUtilisationMemorySeconds);
        view.faded_s = now_s;
      }
      Candidate& candidate = candidates_.emplace_back();
      candidate.address = address;
      candidate.load = &view.load;
      candidate.reported = &view.reported;
      candidate.demand.tokens = demand.tokens;
      candidate.demand.max_output_tokens = demand.max_output_tokens;
    }
  }
}

// While a pool changes its KV type, its engines cut a snapshot into different numbers of pages.
// Going by the fewest finds the snapshots of them all.
const EngineLoad& Placer::TypicalLoad() const {
  const EngineLoad& first = *candidates_.front().load;
  if (first.shape.is_plain()) return first;
  const auto pages = [](const Candidate& candidate) {
    return candidate.load->shape.window_pages + candidate.load->shape.state_pages;
  };
  return *std::ranges::min_element(candidates_, {}, pages)->load;
}

void Placer::EstimateByRuns(const BlockDirectory::Match& match, const RemotePrefix& remote) {
  // The held blocks are set in a loop of their own, because the processor is slow to read a struct
  // just after its fields were written one by one.
  for (Candidate& candidate : candidates_) {
    candidate.demand.held_blocks = match.HeldBlocks(candidate.address);
  }
  // The engines of a node mostly lack the same blocks, so the last result is reused.
  std::pair supplied(-1, 0);
  RemotePrefix::Supply supply;
  for (Candidate& candidate : candidates_) {
    PerTier<int>& held = candidate.demand.held_blocks;
    const int agent = candidate.address.agent;
    const int blocks = BlocksOnTheNode(held);
    if (supplied != std::pair(agent, blocks))
      supply = remote.SupplyAfter(blocks, agent, links_[agent]);
    supplied = {agent, blocks};
    held[Tier::kShared] = supply.shared_blocks;
    held[Tier::kPeer] = supply.peer_blocks;
    candidate.cost = EstimateCost(candidate.demand, *candidate.load, supply.links);
  }
}

void Placer::EstimateByCheckpoints(const BlockDirectory::Match& match, const RemotePrefix& remote) {
  for (Candidate& candidate : candidates_) {
    const int agent = candidate.address.agent;
    const int own_point = match.ResumePoint(candidate.address, Tier::kNvme);
    const RemotePrefix::Supply supply = remote.SupplyAfter(own_point, agent, links_[agent]);
    DescribeResume(match, own_point, supply, candidate);
    candidate.cost = EstimateCost(candidate.demand, *candidate.load, supply.links);
  }
}

std::optional<Placement> Placer::Place(std::span<const BlockKey> keys, RequestDemand demand,
                                       absl::Time now, std::span<const EngineAddress> avoid) {
  CollectCandidates(demand, now, avoid);
  if (candidates_.empty()) return std::nullopt;

  const uint64_t chance = Chance(keys, now, ++last_id_);
  const EngineLoad& typical = TypicalLoad();
  const bool is_plain = typical.shape.is_plain();
  // The last token must be computed, and only a plain model can go back from the prompt's end.
  const size_t usable_blocks =
      is_plain ? keys.size() : std::max(0, demand.tokens - 1) / typical.block_tokens;
  const BlockDirectory::Match match = directory_.Find(
      keys.first(std::min(keys.size(), usable_blocks)), typical.shape, typical.block_tokens);
  const RemotePrefix remote(
      match, std::span(links_).first(policy_.CountsRemoteTiers() ? links_.size() : 0), typical,
      chance);
  if (is_plain) {
    EstimateByRuns(match, remote);
  } else {
    EstimateByCheckpoints(match, remote);
  }
  // Only one engine is considered for a trial, which keeps this quick. It is drawn by the high bits
  // of `chance`, since the policy uses the low ones.
  if (Candidate& drawn = candidates_[(chance >> 32) % candidates_.size()]; IsDueATrial(drawn)) {
    const int agent = drawn.address.agent;
    const int own_point = match.ResumePoint(drawn.address, Tier::kNvme);
    PutOnTrial(drawn, remote.SupplyAfter(own_point, agent, links_[agent]).links);
  }

  const Candidate& chosen = candidates_[policy_.Choose(keys, candidates_, chance)];
  Placement placement{.id = last_id_,
                      .address = chosen.address,
                      .cost = chosen.cost,
                      .predicted_ttft_s = PredictTtftSeconds(chosen.cost, *chosen.load,
                                                             BacklogAge(chosen.address, now)),
                      .peer = std::nullopt,
                      .scored_engines = BestScoredEngines(candidates_, chosen)};
  if (chosen.demand.PagesIn(Tier::kPeer, typical.shape) > 0) {
    placement.peer = {remote.peer(), remote.peer_point()};
  }
  Reserve(chosen, now);
  return placement;
}

bool Placer::IsDueATrial(const Candidate& candidate) const {
  const EngineView& view = agents_[candidate.address.agent].engines[candidate.address.engine];
  return view.load.running + view.load.waiting == 0 &&
         last_id_ - view.measured_at >= kTurnsUntilATrial * ready_engines_;
}

void Placer::PutOnTrial(Candidate& candidate, const PerTier<Link>& links) {
  const auto total_s = [](const Candidate& other) { return other.cost.total_s(); };
  const EngineLoad& rival = *std::ranges::min_element(candidates_, {}, total_s)->load;
  on_trial_ = *candidate.load;
  on_trial_.step_time = rival.step_time;
  on_trial_.decode_step_s = rival.step_time.fixed_s;
  on_trial_.prefill_budget_s = rival.prefill_budget_s;
  on_trial_.expected_output_tokens = rival.expected_output_tokens;
  on_trial_.cached_fraction = rival.cached_fraction;
  on_trial_.host_link.bytes_per_s = rival.host_link.bytes_per_s;
  const RequestCost cost = EstimateCost(candidate.demand, on_trial_, links);
  if (cost.total_s() >= total_s(candidate)) return;
  candidate.cost = cost;
  candidate.load = &on_trial_;
}

double Placer::BacklogAge(EngineAddress address, absl::Time now) const {
  const EngineView& view = agents_[address.agent].engines[address.engine];
  // An idle engine's last report may be much older than the work that has been placed on it since.
  const bool was_idle = view.reported.running == 0 && !view.reservations.empty();
  return EpochSeconds(now) -
         (was_idle ? view.reservations.begin()->second.placed_s : view.reported_s);
}

void Placer::Reserve(const Candidate& chosen, absl::Time now) {
  Reservation& placed =
      agents_[chosen.address.agent].engines[chosen.address.engine].reservations[last_id_];
  placed.placed_s = EpochSeconds(now);
  placed.compute_s = chosen.cost.compute_s;
  placed.blocks = ExpectedBlocks(chosen.demand, *chosen.load);
  for (const Tier tier : kTiers) {
    if (tier == Tier::kDevice) continue;
    placed.load_bytes[tier] =
        chosen.demand.PagesIn(tier, chosen.load->shape) * chosen.load->block_bytes;
  }
  Refresh(chosen.address);

  constexpr double kKept = 1 - 1 / kPlacementsRemembered;
  own_requests_ = kKept * own_requests_ + 1;
  all_requests_ *= kKept;
}

void Placer::Unreserve(const Placement& placement) {
  const auto [agent, engine] = placement.address;
  if (agent >= std::ssize(agents_) || engine >= std::ssize(agents_[agent].engines)) return;
  if (agents_[agent].engines[engine].reservations.erase(placement.id) > 0)
    Refresh(placement.address);
}

void Placer::Forget(int agent) {
  directory_.Forget(agent);
  if (agent >= std::ssize(agents_)) return;
  for (const EngineView& engine : agents_[agent].engines) {
    ready_engines_ -= engine.reported.ready ? 1 : 0;
  }
  agents_[agent] = {};
  links_[agent] = {};
}

}  // namespace rekindle
