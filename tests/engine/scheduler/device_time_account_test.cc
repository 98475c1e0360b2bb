#include <gtest/gtest.h>

#include "tests/engine/scheduler/rig.h"

namespace rekindle {
namespace {

TEST(DeviceTimeAccount, EveryMomentIsChargedToOneUse) {
  Rig rig(ToyOptions(6));
  const absl::Time start = rig.now;
  const Usage cold = rig.Run(TenantRequest("a", 4 * kBlock, 1)).finished->usage;
  EXPECT_NEAR(cold.device.prefill_s, 0.01 + 0.001 * 4 * kBlock, 1e-6);
  EXPECT_NEAR(cold.device.decode_s, 0.011, 1e-6);
  rig.Run(TenantRequest("b", 5 * kBlock, 2));
  rig.now += absl::Seconds(5);

  const RequestId again = rig.Add(TenantRequest("a", 4 * kBlock + 1, 1));
  rig.EndLookup();
  rig.now += absl::Seconds(2);
  const DeviceTotals& totals = rig.scheduler.Account(rig.now);
  rig.Drain();
  EXPECT_NEAR(rig.streams[again].finished->usage.device.restore_s, 2, 1e-6);
  EXPECT_NEAR(totals.idle_s, 5, 1e-6);
  const RequestId cancelled = rig.Add(TenantRequest("c", 10, 3));
  rig.Cancel(cancelled);
  rig.Drain();
  EXPECT_NEAR(rig.streams[cancelled].finished->usage.device.prefill_s, 0.02, 2e-3);
  EXPECT_NEAR(totals.by_tenant.at("c").prefill_s, 0.02, 1e-6);
  double all_s = rig.scheduler.Account(rig.now).idle_s;
  for (const auto& [tenant, time] : totals.by_tenant) all_s += time.total_s();
  EXPECT_NEAR(all_s, absl::ToDoubleSeconds(rig.now - start), 1e-6);
}

}  // namespace
}  // namespace rekindle
