// Reads recorded traffic, in Mooncake's JSONL or Azure's CSV format.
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
  // These name the prompt's leading blocks. The rest of the prompt is shared with no other.
  std::vector<uint64_t> block_ids;
  bool calls_tool = false;  // Its answer ends in a tool call.
  // The earlier row that this one continues, or -1. No row is continued twice.
  int previous_turn = -1;
  // The rows of one conversation, with any branches, have the same family. When only a fraction of
  // the trace is replayed, they are all taken or all left out.
  uint64_t family = 0;
};

struct Trace {
  std::string name;
  std::vector<TraceRow> rows;  // These are sorted by time, and there is at least one.
  absl::Duration span;  // The trace's length. It is positive, and beyond the last row's time.
  // If the rows come in bursts, this is the interval that their times were rounded to. Replay
  // spreads each burst over it.
  absl::Duration burst_period;
  // If the file names no sessions, turns are inferred from the prefixes.
  bool names_sessions = false;
};

// An error names the file and the line.
StatusOr<Trace> ReadTrace(const std::filesystem::path& path);
StatusOr<Trace> ParseTrace(std::string_view text);

}  // namespace rekindle
