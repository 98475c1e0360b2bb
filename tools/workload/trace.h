// Recorded traffic, in Mooncake's JSONL or Azure's CSV format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// The prompt tokens that one of Mooncake's hash ids stands for.
inline constexpr int kTraceBlockTokens = 512;

struct TraceRow {
  absl::Duration time;  // Since the first row.
  int input_tokens = 0;
  int output_tokens = 0;
  std::vector<uint64_t> block_ids;  // What they do not cover is shared with no other prompt.
  bool calls_tool = false;          // Its answer ends in a tool call.
  int previous_turn = -1;           // The earlier row that this continues. No row has two next.
  uint64_t family = 0;              // Rows that a part of a copy takes or leaves together.
};

struct Trace {
  std::string name;
  std::vector<TraceRow> rows;  // By time; not empty.
  absl::Duration span;         // Positive, and past the last row's time.
  // The step that the times were rounded to, if they come in bursts. Replay spreads each burst.
  absl::Duration burst_period;
  bool names_sessions = false;  // If not, turns are inferred from the prefixes.
};

// An error names the file and the line.
StatusOr<Trace> ReadTrace(const std::filesystem::path& path);
StatusOr<Trace> ParseTrace(std::string_view text);

}  // namespace rekindle
