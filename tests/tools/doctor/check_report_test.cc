#include "tools/doctor/check_report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "tests/engine/check/faulty_device.h"
#include "tests/support/status_matchers.h"

namespace rekindle::doctor {
namespace {

TEST(ReportCheck, GoesOnAfterAFormatHasFailed) {
  FaultyDevice device({[](const Weight& weight, WeightData& data) {
    if (weight.encoding.format == WeightFormat::kInt8) std::ranges::reverse(data.values);
  }});
  std::ostringstream out;
  Report report(out);
  EXPECT_TRUE(FailsWith(ReportCheck(device, KvBlockFormat::kOpaque, KvType::k16Bit, report),
                        "\"INT8 matrix product\" differs"));
  EXPECT_THAT(out.str(), testing::HasSubstr("FAILED: kernel \"INT8 experts\" differs"));
  EXPECT_THAT(out.str(), testing::ContainsRegex("MXFP4 experts +ok"));
  EXPECT_THAT(out.str(), testing::Not(testing::ContainsRegex("INT8 [a-z ]+ ok")));
}

}  // namespace
}  // namespace rekindle::doctor
