#pragma once

#include <gtest/gtest.h>

#include <string_view>
#include <utility>

#include "core/base/status.h"

namespace rekindle {

inline const Status& StatusOf(const Status& status) { return status; }
template <typename T>
const Status& StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// Use it as EXPECT_TRUE(IsOk(result)), which prints the error if there is one.
template <typename Result>
testing::AssertionResult IsOk(const Result& result) {
  if (result.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << StatusOf(result);
}

// Use it as EXPECT_TRUE(FailsWith(result, "part of the message")).
template <typename Result>
testing::AssertionResult FailsWith(const Result& result, std::string_view part) {
  if (!result.ok() && Message(StatusOf(result)).find(part) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted an error with \"" << part << "\", got " << StatusOf(result);
}

// Returns the value of a result that a test relies on. An error throws, which fails that test.
template <typename T>
T Must(StatusOr<T> result) {
  return std::move(result).value();
}

}  // namespace rekindle
