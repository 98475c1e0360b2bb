// Parses the rows of a trace file, without sorting or linking them. An error names the line.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// The most tokens that a row may give for a prompt or an answer. It is ten times the longest
// contexts of today's models, and keeps sums of lengths within an int.
inline constexpr int kMaxTraceTokens = 100'000'000;

struct TraceLine {
  int number = 0;
  std::string_view text;  // It is never blank.
};

struct TraceFileRow {
  int line = 0;
  absl::Duration time;  // It may count from any moment that is the same for all rows.
  int input_tokens = 0;
  int output_tokens = 0;
  std::vector<uint64_t> block_ids;
  std::optional<uint64_t> session;
  bool calls_tool = false;
};

// Detects the format, and returns the rows in the order of the file.
StatusOr<std::vector<TraceFileRow>> ParseRows(std::string_view text);

// `lines` is not empty, and its texts are views of one string, in order.
StatusOr<std::vector<TraceFileRow>> ParseMooncakeRows(std::span<const TraceLine> lines);
StatusOr<std::vector<TraceFileRow>> ParseAzureRows(std::span<const TraceLine> lines);

}  // namespace rekindle
