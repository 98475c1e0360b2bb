#include "net/cluster/protocol.h"

#include <gtest/gtest.h>

#include <limits>

#include "absl/strings/escaping.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// These bytes follow cluster.proto and do not come from our encoder, so the test fails if a
// released field changes its meaning.
TEST(Protocol, ReadsVersionOneAndSkipsWhatALaterReleaseAdds) {
  const std::string bytes = absl::HexStringToBytes(
      "0807"  // sequence 7
      "1a28"
      "0802"
      "1204"
      "0801"
      "500a"  // engine 2: ready, 10 blocks
      "1a0e"
      "0802"
      "1001"
      "1a08"
      "0900000000000000"  // NVMe holds key 9
      "1a0e"
      "0863"
      "1001"
      "1a08"
      "0800000000000000"  // a tier that is not known here
      "2206"
      "0803"
      "1a02"
      "0829"  // stream 3: token 41
      "2204"
      "0803"
      "7a00"      // a kind of event that is not known here
      "f80601");  // a field that is not known here
  cluster::Update update;
  ASSERT_TRUE(IsOk(cluster::Decode(bytes, update)));
  EXPECT_EQ(update.sequence, 7);
  const AgentReport& report = update.reports.at(0);
  EXPECT_EQ(std::tuple(report.engine->index, report.engine->load.ready, report.engine->load.blocks),
            std::tuple(2, true, 10));
  EXPECT_EQ(report.engine->load.shape, CacheShape());
  ASSERT_EQ(std::pair(report.changes.size(), update.events.size()), std::pair(1UL, 1UL));
  EXPECT_TRUE(report.changes[0].key.Short() == 9 && report.changes[0].tier == Tier::kNvme);
  EXPECT_EQ(std::get<SampledToken>(update.events[0].second).token, 41);
  EXPECT_TRUE(FailsWith(cluster::Decode(bytes.substr(0, 20), update), "no rekindle.wire.Update"));
}

TEST(Protocol, BoundsWhatWouldOverflowTheCostModel) {
  cluster::Update sent;
  EngineLoad& load = sent.reports.emplace_back().engine.emplace().load;
  load.expected_output_tokens = 7e47;
  load.running = std::numeric_limits<int>::max();
  load.waiting = -1;
  load.block_bytes = load.expected_extra_blocks = std::numeric_limits<int64_t>::max();
  cluster::Update update;
  ASSERT_TRUE(IsOk(cluster::Decode(cluster::Encode(sent), update)));
  const EngineLoad& read = update.reports.at(0).engine->load;
  EXPECT_EQ(std::tuple(read.expected_output_tokens, read.running, read.waiting),
            std::tuple(0x1p24, 1 << 24, 0));
  EXPECT_EQ(std::pair(read.block_bytes, read.expected_extra_blocks), std::pair(1L << 32, 1L << 50));

  cluster::Commands commands;
  commands.generate.emplace_back().second.sampling.min_p = 2;
  EXPECT_TRUE(FailsWith(cluster::Decode(cluster::Encode(commands), commands), "out of range"));
}

TEST(Protocol, CarriesACacheShapeAndRefusesAnImpossibleOne) {
  const auto send = [](const CacheShape& shape) -> StatusOr<EngineLoad> {
    cluster::Update sent;
    sent.reports.emplace_back().engine.emplace().load.shape = shape;
    cluster::Update update;
    RETURN_IF_ERROR(cluster::Decode(cluster::Encode(sent), update));
    return update.reports.at(0).engine->load;
  };
  for (const CacheShape& shape : {CacheShape{}, {1, 0, 0, 38}, {1, 10, 1024, 0}, {0, 1, 4096, 0}}) {
    const EngineLoad load = Must(send(shape));
    EXPECT_EQ(load.shape, shape);
    EXPECT_EQ(load.step_time.window.tokens, shape.window_tokens);
  }
  constexpr int kHuge = std::numeric_limits<int>::max();
  for (const CacheShape& shape : {CacheShape{0, 0, 0, 5},
                                  {1, 1, 0, 0},
                                  {1, 0, 128, 0},
                                  {1, 0, 0, -1},
                                  {1, 0, 0, kHuge},
                                  {1, 1, kHuge, 0},
                                  {1, kHuge, 128, 0}}) {
    EXPECT_TRUE(FailsWith(send(shape).status(), "impossible cache shape"));
  }
}

}  // namespace
}  // namespace rekindle
