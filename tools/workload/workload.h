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
  int64_t id = 0;  // 0, 1, 2... in the order popped.
  absl::Duration due;
  bool is_measured = false;
  uint64_t session = 0;  // The same in all turns of a conversation, or about one document.
  std::vector<PromptSegment> prompt;
  // As long as the output to ask for. A later turn's prompt may hold it, so a driver either
  // generates these very tokens, or puts what the model really said in their place.
  PromptSegment answer;
  bool is_continued = false;  // Whether a later prompt may hold `answer`.
  bool calls_tool = false;
};

class RequestSource;

// The requests of one run, as a state machine without clock, thread or socket. Times count from the
// run's start. The same spec and the same calls give the same requests. Not thread-safe.
class Workload {
 public:
  explicit Workload(const WorkloadSpec& spec);
  ~Workload();

  // Infinite while nothing will be due until a request ends. End() can bring it forward.
  absl::Duration NextDue() const;

  // The earliest request that is due by `now`.
  std::optional<WorkloadRequest> Pop(absl::Duration now);

  // Once for each popped request.
  void End(int64_t id, absl::Duration now, bool succeeded = true);

  // Nothing is in flight and nothing more will be due.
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
