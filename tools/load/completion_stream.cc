#include "tools/load/completion_stream.h"

#include <limits>
#include <nlohmann/json.hpp>

namespace rekindle {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxErrorBytes = 1 << 16;
constexpr size_t kMaxMessageBytes = 200;

// Returns null unless `object` is an object that has the field.
const Json& Field(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::string_view Text(const Json& object, const char* name) {
  const auto* text = Field(object, name).get_ptr<const std::string*>();
  return text != nullptr ? *text : std::string_view();
}

std::optional<int> Count(const Json& object, const char* name) {
  const Json& value = Field(object, name);
  if (!value.is_number_unsigned() || value > std::numeric_limits<int>::max()) return std::nullopt;
  return value.get<int>();
}

// Returns the start of the error's message, which servers put in several places, or else of the
// body itself.
std::string ErrorMessage(std::string_view body) {
  const Json json = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  for (const std::string_view message : {Text(Field(json, "error"), "message"), Text(json, "error"),
                                         Text(json, "message"), Text(json, "detail")}) {
    if (!message.empty()) return std::string(message.substr(0, kMaxMessageBytes));
  }
  return std::string(
      body.substr(0, std::min(body.find_last_not_of(" \r\n") + 1, kMaxMessageBytes)));
}

}  // namespace

Status HttpFailure(int http_status, std::string_view body) {
  const std::string message = ErrorMessage(body);
  const std::string text =
      fmt::format("HTTP {}{}{}", http_status, message.empty() ? "" : ": ", message);
  if (http_status == 401 || http_status == 403) return PermissionDenied("{}", text);
  return http_status == 404 ? NotFound("{}", text) : Internal("{}", text);
}

void CompletionStream::Add(int http_status, std::string_view piece, absl::Duration now) {
  now_ = now;
  if (http_status != 200) {
    if (unread_.size() < kMaxErrorBytes) unread_ += piece;
    return;
  }
  for (size_t end = 0; (end = piece.find('\n')) != std::string_view::npos;) {
    unread_ += piece.substr(0, end);
    piece.remove_prefix(end + 1);
    AddLine(unread_);
    unread_.clear();
  }
  unread_ += piece;
}

void CompletionStream::AddLine(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.empty()) {
    if (!data_.empty() && failure_.ok()) AddEvent(data_);
    data_.clear();
    is_error_event_ = false;
    return;
  }
  const std::string_view name = line.substr(0, line.find(':'));
  std::string_view value = line.substr(std::min(name.size() + 1, line.size()));
  if (value.starts_with(' ')) value.remove_prefix(1);
  if (name == "event") is_error_event_ = value == "error";
  if (name == "data") data_.append(data_.empty() ? "" : "\n").append(value);
}

void CompletionStream::AddEvent(const std::string& data) {
  has_events_ = true;
  if (data == "[DONE]") {
    is_finished_ = true;
    return;
  }
  const Json event = Json::parse(data, nullptr, /*allow_exceptions=*/false);
  if (is_error_event_ || !Field(event, "error").is_null() || Text(event, "object") == "error") {
    failure_ = Internal("error in the stream: {}", ErrorMessage(data));
  } else if (event.is_discarded()) {
    failure_ = Internal("an event of the stream is not JSON");
  }
  const Json& choices = Field(event, "choices");
  if (choices.is_array() && !choices.empty() && !is_finished_) AddChoice(choices[0]);
  if (const Json& usage = Field(event, "usage"); usage.is_object()) AddUsage(usage);
}

void CompletionStream::AddChoice(const Json& choice) {
  const Json& delta = Field(choice, "delta");
  const std::string_view text = delta.is_object() ? Text(delta, "content") : Text(choice, "text");
  const bool has_text = !text.empty() || !Text(delta, "reasoning_content").empty() ||
                        !Text(delta, "reasoning").empty();
  answer_.text += text;
  const std::string_view reason = Text(choice, "finish_reason");
  is_finished_ = !reason.empty();
  if (reason == "abort" || reason == "error")
    failure_ = Internal("the answer ended with {}", reason);
  if (!first_chunk_ && (!Field(delta, "role").is_string() || is_finished_)) first_chunk_ = now_;
  last_chunk_ = now_;

  // An empty chunk between the first text and the finish is a token that has no text.
  if (!has_text && (text_chunks_ == 0 || is_finished_)) return;
  if (text_chunks_ == 0) {
    answer_.first_token = now_;
  } else {
    answer_.gaps_s.push_back(static_cast<float>(absl::ToDoubleSeconds(now_ - answer_.last_token)));
  }
  answer_.last_token = now_;
  text_chunks_ += has_text;
}

void CompletionStream::AddUsage(const Json& usage) {
  counted_tokens_ = Count(usage, "completion_tokens");
  answer_.input_tokens = Count(usage, "prompt_tokens");
  answer_.cached_tokens = Count(Field(usage, "prompt_tokens_details"), "cached_tokens");
  if (!answer_.cached_tokens) answer_.cached_tokens = Count(usage, "prompt_cache_hit_tokens");
}

StatusOr<CompletionResult> CompletionStream::Finish(const StatusOr<int>& http_status) && {
  if (http_status.ok() && *http_status != 200) return HttpFailure(*http_status, unread_);
  if (http_status.ok()) Add(200, "\n\n", now_);
  RETURN_IF_ERROR(failure_);
  RETURN_IF_ERROR(http_status.status());
  if (!has_events_) return Internal("the answer is not a stream of events");
  if (!is_finished_) return Internal("the stream ended before the answer did");
  answer_.output_tokens = counted_tokens_.value_or(0) > 0 ? *counted_tokens_ : text_chunks_;
  if (text_chunks_ > 0) return std::move(answer_);

  // Special tokens have no text, and with ignore_eos a whole answer can be made of them.
  if (answer_.output_tokens == 0 || !first_chunk_) return Internal("the answer has no tokens");
  answer_.first_token = *first_chunk_;
  answer_.last_token = last_chunk_;
  return std::move(answer_);
}

}  // namespace rekindle
