// Times and counts as spreadsheets and data frames write them. An error says what is wrong with the
// cell in words that can follow `COLUMN is "CELL"`.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// A time since 1970, by each way to read a date such as 01/02/2024. A reading that gives no date is
// empty, and at least one is not. The two are equal if the cell leaves no doubt.
struct CellTime {
  std::optional<absl::Duration> day_first;
  std::optional<absl::Duration> month_first;
  bool has_dots = false;  // As in 01.02.2024, which every locale writes with the day first.
};

// A time without a zone is in UTC.
StatusOr<CellTime> ParseTimeCell(std::string cell);

// A whole number from 0 to kMaxTraceTokens. `separator` is the one between the file's cells.
StatusOr<int> ParseCountCell(std::string cell, char separator);

}  // namespace rekindle
