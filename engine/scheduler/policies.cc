#include "engine/scheduler/policies.h"

#include <cmath>

namespace rekindle {
namespace {

class CostQueue final : public QueuePolicy {
 public:
  // All requests earn credit for waiting at the same rate, so their order can be settled on
  // arrival. `cost.wait_s` is left out, because how long a request waits follows from this order.
  double Rank(const RequestCost& cost, absl::Time arrival, int priority) const override {
    // Priority counts logarithmically, so that even the largest value means a bounded wait.
    const double levels = std::copysign(std::log2(1 + std::abs(1.0 * priority)), priority);
    const double arrival_s = absl::ToDoubleSeconds(arrival - absl::UnixEpoch());
    return cost.transfer_s + cost.compute_s + cost.memory_s +
           kCreditPerSecondWaited * (arrival_s + kSecondsPerPriorityLevel * levels);
  }

 private:
  static constexpr double kCreditPerSecondWaited = 0.15;
  static constexpr double kSecondsPerPriorityLevel = 60;
};

class CostRestore final : public RestorePolicy {
 public:
  int BlocksToCompute(const RequestDemand& demand, const EngineLoad& engine,
                      const PerTier<Link>& links) const override {
    return BlocksToRecompute(demand, engine, links);
  }
};

class EagerAdmission final : public AdmissionPolicy {
 public:
  bool ShouldStartAsPartial(int spare_blocks) const override { return spare_blocks > 0; }
  bool WaitForPrefix(int shared_blocks) const override { return shared_blocks > 0; }
};

}  // namespace

const AdmissionPolicy& AdmitEagerly() {
  static const EagerAdmission policy;
  return policy;
}

const QueuePolicy& QueueByCost() {
  static const CostQueue policy;
  return policy;
}

const RestorePolicy& RestoreByCost() {
  static const CostRestore policy;
  return policy;
}

}  // namespace rekindle
