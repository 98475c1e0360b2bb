// How whatever discovers and scales agents sees the controller's connections to them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "core/report.h"

namespace rekindle {

struct AgentTarget {
  std::string url;   // Of its cluster port. It identifies the agent.
  std::string name;  // For headers and logs. Empty: the URL's host and port.
  std::string pool;  // Empty: what the agent says.

  friend bool operator==(const AgentTarget&, const AgentTarget&) = default;
};

// A pool that exists whether or not it has agents.
struct PoolTarget {
  std::string name;
  std::string model;                     // The `model` label of its metrics.
  std::vector<std::string> model_names;  // What clients call it, whatever its agents say.
  absl::Duration max_wait;               // How long a request waits while no engine is ready.

  friend bool operator==(const PoolTarget&, const PoolTarget&) = default;
};

struct AgentState {
  std::string name;
  std::vector<EngineLoad> engines;  // As last reported; they show every controller's requests.
  absl::Duration idle;              // Since an engine last had a request, or since it started.
  int64_t cached_blocks = 0;        // In its fullest tier.
  int64_t recent_hit_tokens = 0;    // Prompt tokens that it did not compute, fading over minutes.
};

struct PoolState {
  std::string name;
  std::vector<AgentState> agents;  // Those that are connected.
  int held_requests = 0;           // Waiting in this controller for an engine to be ready.
};

// Thread-safe, and never blocks.
class FleetControl {
 public:
  virtual ~FleetControl() = default;

  // Each replaces the whole list. The streams of an agent that is left out continue elsewhere.
  virtual void SetAgents(std::vector<AgentTarget> agents) = 0;
  virtual void SetPools(std::vector<PoolTarget> pools) = 0;

  // Every pool that is named or has an agent.
  virtual std::vector<PoolState> Pools() const = 0;
};

}  // namespace rekindle
