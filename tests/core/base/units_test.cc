#include "core/base/units.h"

#include <gtest/gtest.h>

#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST(UnitsTest, ReadsSizesAsKubernetesDoes) {
  EXPECT_EQ(Must(ParseSize("0")), 0);
  EXPECT_EQ(Must(ParseSize("4096")), 4096);
  EXPECT_EQ(Must(ParseSize("512Mi")), 512 * kMiB);
  EXPECT_EQ(Must(ParseSize("2GiB")), 2 * kGiB);
  EXPECT_EQ(Must(ParseSize("1.5T")), 1'500'000'000'000);
  EXPECT_EQ(Must(ParseSize("10GB")), 10'000'000'000);
  EXPECT_EQ(Must(ParseSize("0.1G")), 100'000'000);
  EXPECT_EQ(Must(ParseSize("3 kB")), 3000);
  EXPECT_EQ(Must(ParseSize("0.0001Ki")), 1);
  EXPECT_EQ(Must(ParseSize("9223372036854775807")), INT64_MAX);
}

TEST(UnitsTest, RefusesWhatIsNoSize) {
  for (const char* text : {"", ".", "Gi", "-1", "512m", "1,5G", "1.2.3", "1Gb", "1GiBB", "1i"}) {
    EXPECT_TRUE(FailsWith(ParseSize(text), "is not a size")) << text;
  }
  EXPECT_TRUE(FailsWith(ParseSize("8Ei"), "too large"));
  EXPECT_TRUE(FailsWith(ParseSize("18446744073709551615Ei"), "too large"));
  EXPECT_TRUE(FailsWith(ParseSize(std::string(50, '9')), "too many digits"));
}

TEST(UnitsTest, FormatsSizesToThreeDigits) {
  EXPECT_EQ(FormatSize(861), "861 B");
  EXPECT_EQ(FormatSize(1000), "0.977 KiB");
  EXPECT_EQ(FormatSize(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(FormatSize(269'060'552), "257 MiB");
  EXPECT_EQ(FormatSize(kMiB - 1), "1 MiB");
  EXPECT_EQ(FormatSize(INT64_MAX), "8 EiB");
}

TEST(UnitsTest, ReadsTimes) {
  EXPECT_EQ(Must(ParseTime("250ms")), absl::Milliseconds(250));
  EXPECT_EQ(Must(ParseTime("1h30m")), absl::Minutes(90));
  EXPECT_EQ(Must(ParseTime("0")), absl::ZeroDuration());
  for (const char* text : {"", "20", "-1s", "inf", "soon"}) {
    EXPECT_TRUE(FailsWith(ParseTime(text), "is not a time")) << text;
  }
}

TEST(UnitsTest, FormatsTimesToThreeDigits) {
  EXPECT_EQ(FormatTime(absl::ZeroDuration()), "0");
  EXPECT_EQ(FormatTime(absl::Microseconds(250'400)), "250ms");
  EXPECT_EQ(FormatTime(absl::Milliseconds(1499)), "1.5s");
  EXPECT_EQ(FormatTime(absl::Microseconds(999'900)), "1s");
  EXPECT_EQ(FormatTime(absl::Milliseconds(125'300)), "2m5s");
  EXPECT_EQ(FormatTime(absl::InfiniteDuration()), "inf");
}

}  // namespace
}  // namespace rekindle
