// The scheduler's replaceable decisions. The simulator's baselines and ablations are other
// implementations of these interfaces, so the scheduler needs no flags for them.
#pragma once

#include "absl/time/time.h"
#include "core/cost_model.h"

namespace rekindle {

class QueuePolicy {
 public:
  virtual ~QueuePolicy() = default;

  // The request with the lowest rank is admitted first and prefilled first. `cost` is the estimate
  // for the work that it has left.
  virtual double Rank(const RequestCost& cost, absl::Time arrival, int priority) const = 0;
};

class RestorePolicy {
 public:
  virtual ~RestorePolicy() = default;

  // Returns how many of the request's blocks below the host tier to compute instead of load,
  // counted from the front.
  virtual int BlocksToCompute(const RequestDemand& demand, const EngineLoad& engine,
                              const PerTier<Link>& links) const = 0;
};

class AdmissionPolicy {
 public:
  virtual ~AdmissionPolicy() = default;

  // Whether the request at the head of the queue, which does not fit yet, should start as the
  // partial request when the pool can spare it only `spare_blocks`.
  virtual bool ShouldStartAsPartial(int spare_blocks) const = 0;
  // Whether a request should wait for a running one that is computing the `shared_blocks` at the
  // start of both prompts.
  virtual bool WaitForPrefix(int shared_blocks) const = 0;
};

// Returns the policy under which the cheapest request goes first. Waiting makes a request cheaper,
// so that none starves.
const QueuePolicy& QueueByCost();
// Returns the policy that follows the cost model's BlocksToRecompute().
const RestorePolicy& RestoreByCost();
// Returns the policy under which one spare block is enough for a request to start, and one shared
// block is enough for it to wait.
const AdmissionPolicy& AdmitEagerly();

}  // namespace rekindle
