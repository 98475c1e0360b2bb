// The interface through which the operator, or a fixed list of agents, tells a controller which
// agents and pools exist, and reads their state.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/report.h"

namespace rekindle {

struct AgentTarget {
  std::string url;   // The URL of the agent's cluster port, which identifies the agent.
  std::string name;  // The name in headers and logs. The default is the URL's host and port.
  std::string pool;  // If this is empty, the agent's own description names its pool.

  friend bool operator==(const AgentTarget&, const AgentTarget&) = default;
};

// A pool that exists whether or not it has agents.
struct PoolTarget {
  std::string name;
  std::string model;  // The `model` label of its metrics.
  // The names by which clients ask for the model. They override those that the agents give.
  std::vector<std::string> model_names;
  absl::Duration max_wait;  // How long a request waits while no engine is ready.

  friend bool operator==(const PoolTarget&, const PoolTarget&) = default;
};

struct AgentState {
  std::string name;
  // The engines' last reports, which include the requests of all controllers.
  std::vector<EngineLoad> engines;
  absl::Duration idle;  // The time since any engine had a request, or since the agent started.
  int64_t cached_blocks = 0;  // The number of blocks in its fullest tier.
  // The prompt tokens that were cache hits. The count decays over minutes.
  int64_t recent_hit_tokens = 0;
};

struct PoolState {
  std::string name;
  std::vector<AgentState> agents;  // Only connected agents are listed.
  int held_requests = 0;  // The requests that wait in this controller for an engine to be ready.
};

// Fleet implements this. Thread-safe, and never blocks.
class FleetControl {
 public:
  virtual ~FleetControl() = default;

  // Each of these replaces the whole list. The streams of an agent that is left out continue on
  // other agents.
  virtual void SetAgents(std::vector<AgentTarget> agents) = 0;
  virtual void SetPools(std::vector<PoolTarget> pools) = 0;

  // Returns every pool that has been set or that has an agent.
  virtual std::vector<PoolState> Pools() const = 0;
};

}  // namespace rekindle
