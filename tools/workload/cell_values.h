// Parses times and counts as spreadsheets and data frames write them. An error's message is worded
// to follow `COLUMN is "CELL"`.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// A time since 1970, under both ways to read a date such as 01/02/2024. A reading that gives no
// valid date is empty, but at least one is set. The two are equal if the cell is unambiguous.
struct CellTime {
  std::optional<absl::Duration> day_first;
  std::optional<absl::Duration> month_first;
  // Whether the date is like 01.02.2024, which every locale writes with the day first.
  bool has_dots = false;
};

// A time without a zone is in UTC.
StatusOr<CellTime> ParseTimeCell(std::string cell);

// Parses a whole number from 0 to kMaxTraceTokens. `separator` is the character between the file's
// cells.
StatusOr<int> ParseCountCell(std::string cell, char separator);

}  // namespace rekindle
