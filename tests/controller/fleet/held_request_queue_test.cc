#include "controller/fleet/held_request_queue.h"

#include <gtest/gtest.h>

#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST(HeldRequestQueue, HoldsABoundedNumberForABoundedTime) {
  HeldRequestQueue queue;
  const absl::Time start = absl::UnixEpoch();
  const auto add = [&](const char* name, const char* tenant, bool left = false) {
    HeldRequest request{name, tenant, 1, [left] { return left; }, nullptr};
    return queue.Add(request, absl::Seconds(10), start);
  };
  for (int i = 0; i < HeldRequestQueue::kMaxRequests; ++i) ASSERT_TRUE(IsOk(add("a", "flood")));
  EXPECT_TRUE(absl::IsResourceExhausted(add("a", "flood")));
  EXPECT_TRUE(IsOk(add("b", "other")));
  EXPECT_TRUE(IsOk(add("b", "other", /*left=*/true)));

  const auto only_a = [](const std::string& name) { return name == "a"; };
  EXPECT_EQ(queue.Release(only_a, start).size(), HeldRequestQueue::kMaxRequests + 1);
  EXPECT_EQ(queue.CountFor({"b"}), 1);
  EXPECT_TRUE(
      FailsWith(queue.Release(only_a, start + absl::Seconds(10)).at(0).status, "within 10s"));
}

}  // namespace
}  // namespace rekindle
