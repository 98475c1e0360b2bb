// The input is a trace, in either format.
#include "tools/workload/trace.h"

#include <set>

#include "tests/fuzz/targets/targets.h"

namespace rekindle::fuzz {
namespace {

bool RunTraceFile(std::string_view input) {
  const StatusOr<Trace> trace = ParseTrace(input);
  if (!trace.ok()) return false;
  REKINDLE_CHECK(!trace->rows.empty() && trace->span > trace->rows.back().time);
  std::set<int> continued;
  for (int i = 0; i < std::ssize(trace->rows); ++i) {
    const TraceRow& row = trace->rows[i];
    REKINDLE_CHECK(row.time >= (i == 0 ? absl::ZeroDuration() : trace->rows[i - 1].time));
    REKINDLE_CHECK(row.input_tokens > 0 && row.output_tokens > 0 && row.previous_turn < i);
    REKINDLE_CHECK(row.previous_turn < 0 || continued.insert(row.previous_turn).second);
  }
  return true;
}

std::vector<std::string> TraceFileSeeds() {
  return {
      R"({"timestamp":0,"input_length":1100,"output_length":5,"hash_ids":[0,1,2]}
{"timestamp":9.5,"input_length":1600,"output_length":7,"hash_ids":[0,1,3,4]}
{"timestamp":9.5,"input_length":3,"output_length":0,"session_id":"a","stop":"tool_use"})",
      R"([
 {"timestamp": 0, "input_length": 9,
  "output_length": 5, "hash_ids": [1.0]},
 {"timestamp": 2, "input_length": 9, "output_length": 5, "session_id": "}\""}])",
      R"(TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 18:15:46.68,374,44
2023-11-16T18:15:50+00:00,"396",109.0
)",
      R"(TIMESTAMP,ContextTokens,GeneratedTokens,Note
11/16/23 6:15:46 PM,3.74E+02,"1,044","a
b"
"Thu, 16 Nov 2023 18:15:47 GMT",1 313,2
1700158548.5,7,8
Total,1694,1054
)",
      "\xef\xbb\xbf# A\r\ntimestamp;context_tokens;generated_tokens\r\n16.11.2023 8:15:46;1;2\r\n",
  };
}

}  // namespace

Target TraceFile() { return {"trace", RunTraceFile, TraceFileSeeds}; }

}  // namespace rekindle::fuzz
