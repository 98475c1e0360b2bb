#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

// A complete answer, and when its tokens arrived.
struct CompletionResult {
  absl::Duration first_token;
  absl::Duration last_token;
  std::vector<float> gaps_s;  // The times between consecutive chunks of the answer.
  std::string text;
  int output_tokens = 0;  // The server's own count, or else the number of chunks that had text.
  std::optional<int> input_tokens;
  std::optional<int> cached_tokens;
};

// Returns an error such as "HTTP 429: " followed by the message in `body`. Its code is
// kPermissionDenied for a wrong key, kNotFound for a wrong address, and otherwise kInternal.
Status HttpFailure(int http_status, std::string_view body);

// Reads the server-sent events of one chat or text completion, which may arrive cut into any
// pieces. Not thread-safe.
class CompletionStream {
 public:
  void Add(int http_status, std::string_view piece, absl::Duration now);

  // Returns the answer, or the reason that it is not complete.
  StatusOr<CompletionResult> Finish(const StatusOr<int>& http_status) &&;

 private:
  void AddLine(std::string_view line);
  void AddEvent(const std::string& data);
  void AddChoice(const nlohmann::json& choice);
  void AddUsage(const nlohmann::json& usage);

  absl::Duration now_;
  std::string unread_;  // An unfinished line, or the start of an error's body.
  std::string data_;    // The data of the event being read.
  bool is_error_event_ = false;
  bool has_events_ = false;
  bool is_finished_ = false;
  Status failure_;
  int text_chunks_ = 0;
  std::optional<int> counted_tokens_;
  std::optional<absl::Duration> first_chunk_;
  absl::Duration last_chunk_;
  CompletionResult answer_;
};

}  // namespace rekindle
