#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "core/base/status.h"

namespace rekindle {

struct CompletionResult {
  absl::Duration first_token;
  absl::Duration last_token;
  std::vector<float> gaps_s;
  std::string text;
  int output_tokens = 0;  // As the server says, or else the chunks that had text.
  std::optional<int> input_tokens;
  std::optional<int> cached_tokens;
};

// "HTTP 429: " and the message in `body`, with a code that tells a wrong key or address from the
// rest.
Status HttpFailure(int http_status, std::string_view body);

// Reads the server-sent events of one chat or text completion, cut into any pieces.
class CompletionStream {
 public:
  void Add(int http_status, std::string_view piece, absl::Duration now);

  // The answer, or why there is no whole one.
  StatusOr<CompletionResult> Finish(const StatusOr<int>& http_status) &&;

 private:
  void AddLine(std::string_view line);
  void AddEvent(const std::string& data);
  void AddChoice(const nlohmann::json& choice);
  void AddUsage(const nlohmann::json& usage);

  absl::Duration now_;
  std::string unread_;  // Part of a line, or the start of an error's body.
  std::string data_;    // Of the event being read.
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
