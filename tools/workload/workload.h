#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "tools/workload/prompt.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

struct WorkloadRequest {
  int64_t id = 0;  // Requests are numbered from 0 in the order popped.
  absl::Duration due;
  bool is_measured = false;
  // This is the same in all turns of a conversation, and in all questions about one document.
  uint64_t session = 0;
  std::vector<PromptSegment> prompt;
  // The answer's length is the number of tokens to ask for. A later turn's prompt may contain this
  // segment, so a driver must either generate exactly its tokens, or put the model's real answer
  // in their place.
  PromptSegment answer;
  bool is_continued = false;  // Whether a later prompt may hold `answer`.
  bool calls_tool = false;
};

class RequestSource;

// Produces the requests of one run. It is a state machine with no clock, thread or socket, and its
// times count from the run's start. The same spec and the same calls give the same requests. Not
// thread-safe.
class Workload {
 public:
  explicit Workload(const WorkloadSpec& spec);
  ~Workload();

  // Returns when the next request is due. That is infinite if none will be until a request ends,
  // and End() can bring it forward.
  absl::Duration NextDue() const;

  // Takes the earliest request that is due by `now`, if there is one.
  std::optional<WorkloadRequest> Pop(absl::Duration now);

  // Call this once for each popped request.
  void End(int64_t id, absl::Duration now, bool succeeded = true);

  // Whether nothing is in flight and nothing more will be due.
  bool Done() const;

 private:
  std::unique_ptr<RequestSource> source_;
  absl::Duration warmup_;
  absl::Duration cooldown_;
  absl::Duration measured_until_;  // Requests due from then on are not measured.
  int64_t left_to_measure_;
  int64_t popped_ = 0;
  int64_t in_flight_ = 0;
};

}  // namespace rekindle
