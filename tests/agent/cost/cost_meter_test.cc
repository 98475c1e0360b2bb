#include "agent/cost/cost_meter.h"

#include <gtest/gtest.h>

#include <sstream>

#include "agent/cost/node_share.h"
#include "agent/cost/peak_rate.h"
#include "agent/cost/startup_meter.h"
#include "core/base/clock.h"
#include "core/base/units.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr int64_t kTiB = int64_t{1} << 40;
constexpr absl::Time kStart = absl::UnixEpoch();

// Returns the sum of the series whose rendered lines contain all of `parts`.
double Sum(const Metrics& metrics, const std::vector<std::string>& parts) {
  std::istringstream lines(metrics.Render());
  double sum = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const std::string& part) { return line.find(part) != line.npos; };
    if (line[0] != '#' && std::ranges::all_of(parts, has))
      sum += std::stod(line.substr(line.rfind(' ')));
  }
  return sum;
}

TEST(CostMeter, AnHourCostsWhatThePricesSay) {
  Metrics metrics("pool", "model");
  const Prices prices{.gpu_hour = 2,
                      .host_tib_month = 730,
                      .shared_tib_month = 7.3,
                      .kwh = 0.1,
                      .buy_node = 26'280,
                      .buy_nvme_tib = 262.8};
  CostMeter meter(prices, {}, 2, metrics);
  const Equipment equipment{2, 1, kTiB, 10 * kTiB, 100 * kTiB};
  meter.Advance(equipment, std::vector<GpuReading>{{}, {1e6, {}}}, kStart);
  meter.OnTotals(0, {{{"a", {600, 900, 1200}}}, 900});
  meter.Advance(equipment, std::vector<GpuReading>{{}, {1e6 + 330 * 3600, 0.25}},
                kStart + absl::Hours(1));

  // The first GPU ran steps for half the hour, which is estimated at 400 W. The second was measured
  // at 330 W.
  EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "gpu", "estimated"}), 400 * 3600);
  EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "gpu", "measured"}), 330 * 3600);
  EXPECT_DOUBLE_EQ(Sum(metrics, {"joules"}), (400 + 330 + 400 + 150 + 20) * 3600);
  EXPECT_DOUBLE_EQ(Sum(metrics, {"gpu_busy_seconds"}), 900);
  for (const auto& [component, dollars] : std::map<std::string, double>{{"gpu", 4},
                                                                        {"node", 1},
                                                                        {"host", 1},
                                                                        {"nvme", 0.1},
                                                                        {"shared", 1},
                                                                        {"electricity", 0.13}}) {
    EXPECT_NEAR(Sum(metrics, {"dollars", component}), dollars, 1e-9) << component;
  }
  EXPECT_NEAR(meter.dollars_per_device_second() * 3600, (4 + 1 + 0.13) / 2, 1e-9);
  EXPECT_DOUBLE_EQ(Sum(metrics, {"device_seconds", "restore", "\"a\""}), 900);
  EXPECT_DOUBLE_EQ(Sum(metrics, {"device_seconds"}), 3600);
}

TEST(CostMeter, EstimatesWhileNvmlIsSilentOrHasStartedAgain) {
  Metrics metrics("pool", "model");
  CostMeter meter({}, {}, 1, metrics);
  absl::Time now = kStart;
  for (const std::optional<double> joules : {std::optional(900.0), {}, {950.0}, {5.0}, {12.0}}) {
    meter.Advance({1, 1}, std::array{GpuReading{joules, {}}}, now += absl::Seconds(1));
  }
  EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "gpu", "estimated"}), 300);
  EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "gpu", "measured"}), 7);
  EXPECT_EQ(Sum(metrics, {"rekindle_priced"}) + Sum(metrics, {"dollars"}), 0);
}

TEST(CostMeter, AgentsThatShareACardAndANodeCountThemOnce) {
  const std::array<std::optional<double>, 2> measured = {0, 300 * 3600}, silent = {};
  for (const auto& [joules, card_watts] : {std::pair(measured, 300), std::pair(silent, 100)}) {
    Metrics metrics("pool", "model");
    for (const double share : {0.25, 0.75}) {
      CostMeter meter({.node_hour = 8}, {}, 1, metrics);
      meter.SetNodeShare(0.5);
      meter.Advance({1, 1}, std::array{GpuReading{joules[0], {}, share}}, kStart);
      meter.Advance({1, 1}, std::array{GpuReading{joules[1], {}, share}}, kStart + absl::Hours(1));
      EXPECT_DOUBLE_EQ(meter.dollars_per_device_second() * 3600, 4);
    }
    EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "gpu", "estimated"}), card_watts * 3600);
    EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "measured"}), 0);
    EXPECT_DOUBLE_EQ(Sum(metrics, {"joules", "node"}), 200 * 3600);
    EXPECT_DOUBLE_EQ(Sum(metrics, {"dollars", "node"}), 8);
  }
}

TEST(NodeShare, IsWholeUnlessTheFileGivesAFraction) {
  const TempFolder folder;
  const std::filesystem::path file = folder.path() / "share";
  EXPECT_EQ(ReadNodeShare(file), 1);
  for (const char* text : {"", "half", "0", "-0.5", "2", "nan"}) {
    WriteFile(file, text);
    EXPECT_EQ(ReadNodeShare(file), 1) << text;
  }
  WriteFile(file, "0.25\n");
  EXPECT_EQ(ReadNodeShare(file), 0.25);
}

TEST(StartupMeter, CountsTheStartAsIdleTimeAtFullPrice) {
  Metrics metrics("pool", "model");
  StartupMeter meter({.gpu_hour = 3600}, {}, "", {1, 0.5}, metrics,
                     MonotonicNow() - absl::Hours(1));
  meter.Stop();
  const double seconds = Sum(metrics, {"device_seconds", "idle"}) / 2;
  EXPECT_GE(seconds, 3600);
  EXPECT_NEAR(Sum(metrics, {"dollars", "gpu"}), 2 * seconds, 1e-3);
  EXPECT_NEAR(Sum(metrics, {"joules", "gpu"}), 150 * seconds, 1e-1);
}

TEST(GpuSensor, ReadsNvmlOrSaysWhyNot) {
  const GpuSensor sensor = Must(OpenGpuSensor({"GPU-1", "NVIDIA H100", 40 * kGiB}, FAKE_NVML));
  const GpuReading first = sensor();
  EXPECT_EQ(*sensor().joules - *first.joules, 250);
  EXPECT_EQ(first.busy, 0.4);
  EXPECT_TRUE(FailsWith(OpenGpuSensor({"GPU-2", ""}, FAKE_NVML), "NVML says of GPU-2: Not Found"));
  EXPECT_TRUE(FailsWith(OpenGpuSensor({"GPU-1", ""}, "libabsent.so"), "libabsent.so"));
}

double ShareOf(const GpuIdentity& use) { return Must(OpenGpuSensor(use, FAKE_NVML))().share; }

TEST(GpuSensor, ProcessesOnOneGpuShareItByTheirMemory) {
  // The card has 40 GiB in use. One GiB beyond the process's own is put down to the driver.
  EXPECT_EQ(ShareOf({"GPU-1", "NVIDIA H100", 39 * kGiB}), 1);
  EXPECT_EQ(ShareOf({"GPU-1", "NVIDIA H100", 30 * kGiB}), 0.75);
  EXPECT_EQ(ShareOf({"GPU-1", "NVIDIA H100", 10 * kGiB}), 0.25);
  EXPECT_EQ(ShareOf({"GPU-1", "NVIDIA H100", 0}), 0);
}

TEST(GpuSensor, AMigInstanceHasItsSlicesOfTheCard) {
  for (const char* uuid : {"GPU-card", "GPU-instance"}) {
    EXPECT_EQ(ShareOf({uuid, "NVIDIA A30 MIG 2g.12gb", 12 * kGiB}), 0.5) << uuid;
    EXPECT_EQ(ShareOf({uuid, "NVIDIA A30 MIG 1c.2g.12gb", 12 * kGiB}), 0.25) << uuid;
  }
  // Another process shares this instance.
  EXPECT_EQ(ShareOf({"GPU-instance", "NVIDIA A30 MIG 2g.12gb", 6 * kGiB}), 0.25);
  EXPECT_EQ(UnmeasuredGpuSensor({"GPU-2", "NVIDIA H100 80GB HBM3 MIG 3g.40gb"})().share, 3.0 / 7);
  EXPECT_EQ(UnmeasuredGpuSensor({"GPU-2", "NVIDIA H100 80GB HBM3"})().share, 1);
}

TEST(PeakRate, ABurstShowsForAMinute) {
  PeakRate peak;
  EXPECT_EQ(peak.Sample(100, kStart), 0);
  EXPECT_EQ(peak.Sample(190, kStart + absl::Seconds(1)), 90);
  EXPECT_EQ(peak.Sample(249, kStart + absl::Seconds(60)), 90);
  EXPECT_EQ(peak.Sample(249, kStart + absl::Seconds(62)), 1);
}

}  // namespace
}  // namespace rekindle
