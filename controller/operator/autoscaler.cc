#include "controller/operator/autoscaler.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rekindle {
namespace {

// Queues grow fast once more than this share of an engine's time, batch slots or KV memory is used.
constexpr double kTargetShare = 0.8;
// No agent is added while the agents needed exceed the ready agents by at most this share.
constexpr double kTolerance = 0.1;
// The number of agents needed is averaged over this time, so that one long prompt starts no agent.
constexpr absl::Duration kSmoothing = absl::Seconds(10);

// The number of engines that the load needs, judged by each resource in turn.
struct Pressure {
  double compute = 0;
  double queue = 0;
  double decode = 0;
  double places = 0;
  double memory = 0;

  void Add(const EngineLoad& engine, double target_itl_s) {
    compute += engine.utilisation / kTargetShare;
    // The backlog may take half of the TTFT target. The other half is for a request's own prompt.
    queue += engine.backlog_s / (engine.target_ttft_s / 2);
    // More agents shorten only the part of a step that grows with the batch. They would not help if
    // the fixed part alone takes almost all of the target time between tokens.
    const double room_s = target_itl_s - engine.step_time.fixed_s;
    if (room_s > kTolerance * target_itl_s) {
      decode += std::max(0.0, engine.decode_step_s - engine.step_time.fixed_s) / room_s;
    }
    places += (engine.running + engine.waiting) / (kTargetShare * engine.max_running);
    memory += static_cast<double>(engine.pinned_blocks + engine.expected_extra_blocks) /
              (kTargetShare * std::max(1, engine.blocks));
  }

  double engines() const { return std::max({compute, queue, decode, places, memory}); }
};

bool IsReady(const AgentState& agent) {
  return std::ranges::any_of(agent.engines, &EngineLoad::ready);
}

}  // namespace

double AgentsNeeded(const PoolState& state, absl::Duration target_itl) {
  Pressure pressure;
  size_t engines_per_agent = 1;
  for (const AgentState& agent : state.agents) {
    engines_per_agent = std::max(engines_per_agent, agent.engines.size());
    // An idle engine's last report still shows the utilisation of the load that has gone.
    if (agent.idle >= kSmoothing) continue;
    for (const EngineLoad& engine : agent.engines) {
      pressure.Add(engine, absl::ToDoubleSeconds(target_itl));
    }
  }
  return pressure.engines() / static_cast<double>(engines_per_agent);
}

int Autoscaler::Recommend(const ScalingInput& input, absl::Time now) {
  const PoolState& state = input.state;
  const int ready = static_cast<int>(std::ranges::count_if(state.agents, IsReady));
  if (ready == 0) {  // Nothing is known of the load.
    needs_.clear();
    return std::max(input.replicas, state.held_requests > 0 ? 1 : 0);
  }

  needs_.push_back({now, AgentsNeeded(state, input.target_itl)});
  while (needs_.front().time <= now - kSmoothing) needs_.pop_front();
  double need = 0;
  for (const Sample& sample : needs_) need += sample.agents / static_cast<double>(needs_.size());
  if (need > ready && need <= ready * (1 + kTolerance)) need = ready;
  // Growth is capped, because a backlog grows for as long as new agents take to start, and so says
  // little of how many are needed.
  need = std::min<double>(need, std::max(2 * ready, ready + 2));

  const bool in_use =
      state.held_requests > 0 || std::ranges::any_of(state.agents, [](const AgentState& agent) {
        return agent.idle < kSmoothing;
      });
  return std::max(static_cast<int>(std::ceil(need)), in_use ? 1 : 0);
}

int Autoscaler::Update(const ScalingInput& input, absl::Time now) {
  int agents = Recommend(input, now);
  // A controller that has just started has not seen the load that the present agents are there for,
  // so it keeps them for one scale-down delay.
  if (!std::exchange(started_, true)) agents = std::max(agents, input.replicas);

  while (!recommendations_.empty() && recommendations_.back().agents <= agents) {
    recommendations_.pop_back();
  }
  recommendations_.push_back({now, static_cast<double>(agents)});
  while (recommendations_.front().time < now - input.scale_down_delay) recommendations_.pop_front();
  return static_cast<int>(recommendations_.front().agents);
}

}  // namespace rekindle
