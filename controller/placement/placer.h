#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "controller/directory/block_directory.h"
#include "controller/placement/placement_policy.h"
#include "core/report.h"

namespace rekindle {

// An engine that was considered for a request.
struct ScoredEngine {
  EngineAddress address;
  RequestCost cost;
  PerTier<int> held_blocks;
};

struct Placement {
  // An agent that has more of the prefix than the chosen one can reach, and how much.
  struct Peer {
    int agent = 0;
    int blocks = 0;
  };

  uint64_t id = 0;
  EngineAddress address;
  RequestCost cost;
  double predicted_ttft_s = 0;
  std::optional<Peer> peer;
  std::vector<ScoredEngine>
      scored_engines;  // The chosen one, then the cheapest others: kMaxScoredEngines at most.
};

inline constexpr size_t kMaxScoredEngines = 16;

// Chooses an engine for each request, from the agents' reports. Agents and engines have small
// numbers, which index arrays. Pure, and not thread-safe.
class Placer {
 public:
  explicit Placer(PlacementPolicy& policy) : policy_(policy) {}

  void Apply(int agent, const AgentReport& report, absl::Time now);

  // The agent has gone, or will start its reports anew. Its number may be used again, and its
  // placements may still be settled.
  void Forget(int agent);

  // Nothing if no engine outside `avoid` is ready. The request counts against its engine until
  // Settle(), so that a burst does not all go where the last report showed room.
  // `demand.held_blocks` is ignored.
  std::optional<Placement> Place(std::span<const BlockKey> keys, RequestDemand demand,
                                 absl::Time now, std::span<const EngineAddress> avoid = {});
  // Call once the engine's reports include the request, or it was refused.
  void Unreserve(const Placement& placement);

  int ready_engines() const { return ready_engines_; }
  const BlockDirectory& directory() const { return directory_; }

 private:
  struct Unreported {
    double placed_s = 0;
    double compute_s = 0;
    int blocks = 0;
    PerTier<int64_t> load_bytes;
  };
  struct EngineView {
    EngineLoad load;  // As reported, with the unreported placements; see Refresh().
    double reported_s = 0;
    double faded_s = 0;        // The time to which `load.utilisation` has faded.
    uint64_t measured_at = 0;  // `last_id_` when its step times last changed.
    EngineLoad reported;
    std::map<uint64_t, Unreported> unreported;
  };
  struct AgentView {
    std::vector<EngineView> engines;
    PerTier<Link> reported_links;
  };

  void Refresh(EngineAddress address);
  // Fills `candidates_` with the ready engines outside `avoid`, not yet with their costs.
  void Enlist(const RequestDemand& demand, absl::Time now, std::span<const EngineAddress> avoid);
  bool IsDueATrial(const Candidate& candidate) const;
  // Costs it at the rates of the cheapest candidate, if that makes it cheaper.
  void PutOnTrial(Candidate& candidate, const PerTier<Link>& links);
  double BacklogAge(EngineAddress address, absl::Time now) const;
  void Count(const Candidate& chosen, absl::Time now);
  double Controllers() const;

  PlacementPolicy& policy_;
  BlockDirectory directory_;
  std::vector<AgentView> agents_;
  std::vector<PerTier<Link>> links_;   // By agent, with the unreported placements.
  std::vector<Candidate> candidates_;  // Kept for its memory only.
  EngineLoad on_trial_;                // What a candidate on trial points to.
  int ready_engines_ = 0;
  uint64_t last_id_ = 0;
  // Recent requests: those placed here, and those that engines took from all controllers.
  double own_requests_ = 1;
  double all_requests_ = 1;
};

}  // namespace rekindle
