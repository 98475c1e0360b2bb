#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "controller/directory/block_directory.h"
#include "controller/placement/placement_policy.h"
#include "controller/placement/remote_prefix.h"
#include "core/report.h"

namespace rekindle {

// An engine that was considered for a request.
struct ScoredEngine {
  EngineAddress address;
  RequestCost cost;
  PerTier<int> held_blocks;
};

struct Placement {
  // An agent from which the chosen one should fetch the prefix, and the latest resume point that
  // this agent has stored.
  struct Peer {
    int agent = 0;
    int blocks = 0;
  };

  uint64_t id = 0;
  EngineAddress address;
  RequestCost cost;
  double predicted_ttft_s = 0;
  std::optional<Peer> peer;
  // The chosen engine comes first, and then the cheapest others, up to kMaxScoredEngines in all.
  std::vector<ScoredEngine> scored_engines;
};

inline constexpr size_t kMaxScoredEngines = 16;

// Chooses an engine for each request. It estimates the request's cost on every ready engine from
// the agents' reports, and lets a policy pick one.
//
// Until an engine's reports include a request that was placed on it, the placer adds that request
// to the engine's load itself. This is called a reservation. It keeps a burst of requests from all
// going where the last report showed room.
//
// Agents and engines must have small numbers, since those index arrays. The class does no I/O and
// reads no clock. Not thread-safe.
class Placer {
 public:
  explicit Placer(PlacementPolicy& policy) : policy_(policy) {}

  void Apply(int agent, const AgentReport& report, absl::Time now);

  // Forgets an agent that has gone, or that will start its reports anew. Its number may be used
  // again, and Unreserve() may still be called for its placements.
  void Forget(int agent);

  // Chooses an engine and makes a reservation on it. Returns nothing if no engine outside `avoid`
  // is ready. What `demand` says of the cache is ignored.
  std::optional<Placement> Place(std::span<const BlockKey> keys, RequestDemand demand,
                                 absl::Time now, std::span<const EngineAddress> avoid = {});
  // Ends the reservation. Call it once the engine's reports include the request, or the engine has
  // refused it.
  void Unreserve(const Placement& placement);

  int ready_engines() const { return ready_engines_; }
  const BlockDirectory& directory() const { return directory_; }

 private:
  struct Reservation {
    double placed_s = 0;
    double compute_s = 0;
    int blocks = 0;
    PerTier<int64_t> load_bytes;
  };
  struct EngineView {
    EngineLoad load;  // The reported load plus the reservations; see Refresh().
    double reported_s = 0;
    double faded_s = 0;        // The time up to which `load.utilisation` has been decayed.
    uint64_t measured_at = 0;  // The value of `last_id_` when the engine's step times last changed.
    EngineLoad reported;
    std::map<uint64_t, Reservation> reservations;
  };
  struct AgentView {
    std::vector<EngineView> engines;
    PerTier<Link> reported_links;
  };

  // Recomputes the load of an engine, and its agent's links, from the reports and the reservations.
  // If `address.engine` is -1, it recomputes only the links.
  void Refresh(EngineAddress address);
  // Fills `candidates_` with the ready engines outside `avoid`. Their costs are not set yet.
  void CollectCandidates(const RequestDemand& demand, absl::Time now,
                         std::span<const EngineAddress> avoid);
  // Each of these sets what every candidate has cached, and its cost.
  void EstimateByRuns(const BlockDirectory::Match& match, const RemotePrefix& remote);
  void EstimateByCheckpoints(const BlockDirectory::Match& match, const RemotePrefix& remote);
  // Returns the load of the candidate whose sizes are taken for the model's.
  const EngineLoad& TypicalLoad() const;
  // An engine's measured rates are updated only when it does work, and an engine that looks slow
  // gets no work. So an engine that has long been idle is now and then given a trial: its cost is
  // estimated with the cheapest candidate's rates, if that lowers the cost.
  bool IsDueATrial(const Candidate& candidate) const;
  void PutOnTrial(Candidate& candidate, const PerTier<Link>& links);
  // Returns how long the engine has had to work on the backlog that the placer assumes.
  double BacklogAge(EngineAddress address, absl::Time now) const;
  void Reserve(const Candidate& chosen, absl::Time now);
  double EstimatedControllers() const;

  PlacementPolicy& policy_;
  BlockDirectory directory_;
  std::vector<AgentView> agents_;
  std::vector<PerTier<Link>> links_;   // Each agent's reported links, plus the reservations.
  std::vector<Candidate> candidates_;  // This is a member only so that its memory is reused.
  EngineLoad on_trial_;                // The load that a candidate on trial points to.
  int ready_engines_ = 0;
  uint64_t last_id_ = 0;
  // Decaying counts of the requests that were placed here, and of those that engines accepted from
  // all controllers. Their ratio estimates the number of controllers.
  double own_requests_ = 1;
  double all_requests_ = 1;
};

}  // namespace rekindle
