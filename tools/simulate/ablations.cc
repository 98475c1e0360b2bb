#include "tools/simulate/ablations.h"

namespace rekindle {
namespace {

class FirstComeFirstServed final : public QueuePolicy {
 public:
  double Rank(const RequestCost& /*cost*/, absl::Time arrival, int /*priority*/) const override {
    return absl::ToDoubleSeconds(arrival - absl::UnixEpoch());
  }
};

class AlwaysLoad final : public RestorePolicy {
 public:
  int BlocksToCompute(const RequestDemand& /*demand*/, const EngineLoad& /*engine*/,
                      const PerTier<Link>& /*links*/) const override {
    return 0;
  }
};

// Admits requests as the production policy does, but with either of its two mechanisms off.
class PartlyEager final : public AdmissionPolicy {
 public:
  PartlyEager(bool partial, bool sharing) : partial_(partial), sharing_(sharing) {}

  bool ShouldStartAsPartial(int spare_blocks) const override {
    return partial_ && AdmitEagerly().ShouldStartAsPartial(spare_blocks);
  }
  bool WaitForPrefix(int shared_blocks) const override {
    return sharing_ && AdmitEagerly().WaitForPrefix(shared_blocks);
  }

 private:
  bool partial_;
  bool sharing_;
};

}  // namespace

void ApplyAblations(const SimulationContext& context, SchedulerOptions& options) {
  static const FirstComeFirstServed first_come;
  static const AlwaysLoad always_load;
  static const PartlyEager admission[2][2] = {{{false, false}, {false, true}},
                                              {{true, false}, {true, true}}};
  const bool partial = context.Has(Mechanism::kPartialAdmission);
  const bool sharing = context.Has(Mechanism::kPrefixSharing);
  if (!partial || !sharing) options.admission_policy = &admission[partial][sharing];
  if (!context.Has(Mechanism::kCostOrder)) options.queue_policy = &first_come;
  if (!context.Has(Mechanism::kRestoreChoice)) options.restore_policy = &always_load;
  if (!context.Has(Mechanism::kStepBudget)) options.target_itl = absl::InfiniteDuration();
  if (!context.Has(Mechanism::kEarlyLoads)) options.host_blocks = 0;
}

}  // namespace rekindle
