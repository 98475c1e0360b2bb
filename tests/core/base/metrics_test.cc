#include "core/base/metrics.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>

namespace rekindle {
namespace {

TEST(Metrics, WritesPrometheusText) {
  Metrics metrics("p", "m");
  metrics.Counter("a_total", "Counts.", {{"tenant", "x\"\\\n"}}).Increment(0.25);
  metrics.ForPool("q", "n").Gauge("b", "Shows.").Set(-3);
  metrics.Histogram("c", "Sorts.", {0.075, 2}).Observe(1);
  EXPECT_EQ(metrics.Render(), R"(# HELP a_total Counts.
# TYPE a_total counter
a_total{model="m",pool="p",tenant="x\"\\\n"} 0.25
# HELP b Shows.
# TYPE b gauge
b{model="n",pool="q"} -3
# HELP c Sorts.
# TYPE c histogram
c_count{model="m",pool="p"} 1
c_sum{model="m",pool="p"} 1
c_bucket{model="m",pool="p",le="0.075"} 0
c_bucket{model="m",pool="p",le="2"} 1
c_bucket{model="m",pool="p",le="+Inf"} 1
)");
}

TEST(Metrics, TheSummedViewNamesNoTenant) {
  Metrics metrics("p", "m");
  const auto add = [&](const char* tenant, const char* use, double amount) {
    metrics.Counter("a_total", "Counts.", {{"tenant", tenant}, {"use", use}}).Increment(amount);
  };
  add("x", "decode", 1);
  add("x", "prefill", 2);
  add("y", "decode", 4);
  add("x", "decode", 8);
  EXPECT_EQ(metrics.Render(Metrics::View::kSummed), R"(# HELP a_total Counts.
# TYPE a_total counter
a_total{model="m",pool="p",use="decode"} 13
a_total{model="m",pool="p",use="prefill"} 2
)");
}

TEST(Metrics, APageHoldsEverySeriesThatExistedWhenItBegan) {
  constexpr int kTenants = 2000;
  Metrics metrics("p", "m");
  std::atomic<int> added = 0;
  const std::jthread adder([&] {
    for (; added < kTenants; ++added) {
      metrics.Counter("a_total", "Counts.", {{"tenant", std::to_string(added)}});
    }
  });
  for (int before = 0; before < kTenants;) {
    before = added;
    ASSERT_GE(std::ranges::count(metrics.Render(), '}'), before);
  }
}

}  // namespace
}  // namespace rekindle
