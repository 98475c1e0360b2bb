#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "core/base/line_writer.h"
#include "core/base/metrics.h"
#include "core/base/status.h"
#include "core/generator.h"
#include "core/model_catalog.h"

namespace rekindle {

// The outcome of one completion request. It holds no text that the client wrote.
struct RequestLogEntry {
  std::string id;
  std::string tenant;
  PoolLabels labels;
  int status = 0;
  std::set<std::string> engines{};
  int prompt_tokens = 0;  // This and the next two fields equal those in the response's `usage`.
  int cached_tokens = 0;
  int output_tokens = 0;
  // The tokens of each prompt, counted once, and the device time and cost of all choices.
  Usage work{};
  std::optional<absl::Duration> ttft{};
  absl::Duration duration{};
};

// Writes a line of JSON for each request. It writes from a thread of its own, so that a file which
// blocks stalls no request. Lines that cannot be written are counted in a metric. Thread-safe.
class RequestLog {
 public:
  // Appends to `file`, or writes to standard output if that is empty.
  static StatusOr<std::shared_ptr<RequestLog>> Open(const std::string& file);
  // Takes ownership of `descriptor`, which must be open on `file`.
  RequestLog(const std::string& file, int descriptor);
  // Waits up to a few seconds for the remaining lines to be written.
  ~RequestLog();

  void CountLossesIn(const Metrics& metrics);
  void Write(const RequestLogEntry& entry);
  // Opens the file's path again, after log rotation has moved the file. Logs the outcome.
  void Reopen();

 private:
  const std::string file_;
  const int descriptor_;
  LineWriter writer_;
};

}  // namespace rekindle
