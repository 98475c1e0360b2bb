// The scheduler's choices. Baselines and ablations are other implementations, never flags.
#pragma once

#include "absl/time/time.h"
#include "core/cost_model.h"

namespace rekindle {

class QueuePolicy {
 public:
  virtual ~QueuePolicy() = default;

  // The lowest rank is admitted first and prefilled first. `cost` is of the work that is left.
  virtual double Rank(const RequestCost& cost, absl::Time arrival, int priority) const = 0;
};

class RestorePolicy {
 public:
  virtual ~RestorePolicy() = default;

  // How many of the blocks below the host tier, from the front, to compute rather than load.
  virtual int BlocksToCompute(const RequestDemand& demand, const EngineLoad& engine,
                              const PerTier<Link>& links) const = 0;
};

class AdmissionPolicy {
 public:
  virtual ~AdmissionPolicy() = default;

  // Whether the head of the queue, which does not fit yet, starts on `spare_blocks`.
  virtual bool StartOnPart(int spare_blocks) const = 0;
  // Whether a request waits for another that is computing their `shared_blocks`.
  virtual bool WaitForPrefix(int shared_blocks) const = 0;
};

// The cheapest request goes first, and waiting makes a request cheaper, so that none starves.
const QueuePolicy& QueueByCost();
const RestorePolicy& RestoreByCost();
const AdmissionPolicy& AdmitEagerly();

}  // namespace rekindle
