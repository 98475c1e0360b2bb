#include "engine/weights/json_fields.h"

#include <gtest/gtest.h>

#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST(JsonFieldsTest, PythonsWordsForNonFiniteNumbersMatterOnlyWhereTheyAreRead) {
  const JsonFields json = Must(JsonFields::Parse(
      R"({"text": "\" NaN \\", "limits": [-Infinity, Infinity], "size": 3, "eps": NaN})", "file"));
  EXPECT_EQ(json.String("text"), R"(" NaN \)");
  EXPECT_EQ(json.Int("size", 0, 9), 3);
  EXPECT_TRUE(IsOk(json.status()));
  EXPECT_EQ(json.Number("eps", 0, 1), std::nullopt);
  EXPECT_TRUE(FailsWith(json.status(), R"(file: eps = "NaN" must be a number)"));
  EXPECT_TRUE(FailsWith(JsonFields::Parse(R"({"a": Infinit})", "file"), "not valid JSON"));
}

}  // namespace
}  // namespace rekindle
