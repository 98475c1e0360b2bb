#include "agent/cache/tiers/device_index.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

TEST(DeviceLedgerTest, RunningRequestsAreSavedFirstAndEachChainFromItsStart) {
  DeviceIndex devices;
  absl::Time now = kModelStart;
  const std::vector ended = Chain("ended", 2);
  const std::vector running = Chain("running", 2);
  for (const BlockKey& key : {running[0], ended[0], ended[1], running[1]}) {
    devices.Apply({{{key, Tier::kDevice, true}}}, now += absl::Seconds(1));
  }
  devices.Touch(ended[0], now + absl::Seconds(2));
  devices.Touch(ended[1], now + absl::Seconds(1));
  const BlockKey on_disk = Chain("on disk", 1)[0];
  std::vector<BlockKey> order;
  for (const StoredFile& file : devices.InSavingOrder(
           {{on_disk, 0, kModelBlockBytes, kModelStart}, {running[1], 0, kModelBlockBytes, now}},
           absl::InfinitePast())) {
    order.push_back(file.key);
  }
  EXPECT_EQ(order, (std::vector{running[0], running[1], ended[0], ended[1], on_disk}));
}

}  // namespace
}  // namespace rekindle
