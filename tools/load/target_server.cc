#include "tools/load/target_server.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/base/clock.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kChatPath = "/chat/completions";
constexpr std::string_view kCompletionsPath = "/completions";
constexpr absl::Duration kPollInterval = absl::Milliseconds(100);

bool RemoveSuffix(std::string& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.resize(text.size() - suffix.size());
  return true;
}

bool NamesVersion(const std::string& path) {
  for (size_t at = 0; (at = path.find("/v", at)) != std::string::npos; ++at) {
    if (absl::ascii_isdigit(path[at + 2])) return true;
  }
  return false;
}

void ChooseRoute(TargetOptions& options) {
  std::string& path = options.url.path;
  TargetRoute route = TargetRoute::kChat;
  if (!RemoveSuffix(path, kChatPath)) {
    if (RemoveSuffix(path, kCompletionsPath)) {
      route = TargetRoute::kCompletions;
    } else if (!NamesVersion(path)) {
      path += "/v1";
    }
  }
  options.route = options.route.value_or(route);
}

// Returns whether the error is an interruption, or a mistake in the options such as a wrong address
// or key. Every request would meet such an error, so a run would measure nothing.
bool IsMistake(const Status& status) {
  return absl::IsPermissionDenied(status) || absl::IsNotFound(status) ||
         absl::IsCancelled(status) ||
         (absl::IsUnavailable(status) && !Message(status).starts_with("the connection"));
}

Status WithHint(const Status& status, std::string_view otherwise) {
  if (absl::IsUnavailable(status) || absl::IsCancelled(status)) return status;
  return {status.code(),
          fmt::format("{}; {}", Message(status),
                      absl::IsPermissionDenied(status) ? "check --api-key" : otherwise)};
}

}  // namespace

Status CheckExtraBody(const std::string& text) {
  if (Json::parse(text, nullptr, /*allow_exceptions=*/false).is_object()) return OkStatus();
  return InvalidArgument(R"(it must be a JSON object, such as {{"ignore_eos": null}})");
}

StatusOr<TargetServer> TargetServer::Open(TargetOptions options, bool for_conversations) {
  RETURN_IF_ERROR(CheckExtraBody(options.extra_body));
  ChooseRoute(options);
  if (for_conversations && options.route == TargetRoute::kTokenIds) {
    return InvalidArgument("a chat repeats the answers' text, so it cannot use --route token-ids");
  }
  if (!std::ranges::all_of(options.api_key, absl::ascii_isgraph)) {
    return InvalidArgument("the API key holds a space, a line break or a character beyond ASCII");
  }
  const std::string api = options.url.authority + options.url.path;
  TargetServer target(std::move(options));
  if (!target.options_.model) {
    const StatusOr<std::string> model = target.FirstModel();
    if (!model.ok()) {
      return WithContext(WithHint(model.status(), "check --url, or give --model"), api + "/models");
    }
    target.options_.model = *model;
  }
  if (target.options_.route == TargetRoute::kTokenIds) return target;

  const Status learned = target.MeasureOverheads(for_conversations);
  if (IsMistake(learned)) {
    return WithContext(WithHint(learned, "check --url, --model and --route"), api);
  }
  if (!learned.ok()) {
    LogWarning("cannot count the server's tokens ({}); taking a word as one", Message(learned));
  }
  return target;
}

void TargetServer::Send(const WorkloadRequest& request, const PastAnswers& answers,
                        absl::Time start, AnswerCallback done) {
  const Json prompt = options_.route == TargetRoute::kTokenIds
                          ? Json(PromptTokens(request.prompt))
                          : TextPrompt(PromptAsMessages(request.prompt, overheads_, answers));
  Post(Body(prompt, request.answer.length), start, std::move(done));
}

Json TargetServer::TextPrompt(std::vector<std::string> messages) const {
  if (options_.route != TargetRoute::kChat) return absl::StrJoin(messages, "\n");
  Json list = Json::array();
  for (std::string& content : messages) {
    const char* role = list.size() % 2 == 0 ? "user" : "assistant";
    list.push_back({{"role", role}, {"content", std::move(content)}});
  }
  return list;
}

std::string TargetServer::Body(const Json& prompt, int max_tokens) const {
  Json body;
  body["model"] = model();
  body[options_.route == TargetRoute::kChat ? "messages" : "prompt"] = prompt;
  body["max_tokens"] = max_tokens;
  body["ignore_eos"] = true;
  body["temperature"] = 0;
  body["stream"] = true;
  body["stream_options"]["include_usage"] = true;
  body.merge_patch(Json::parse(options_.extra_body, nullptr, /*allow_exceptions=*/false));
  return body.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

ClientRequest TargetServer::RequestTo(std::string_view route) const {
  ClientRequest request;
  request.server = options_.url;
  request.path = options_.url.path + std::string(route);
  request.bearer_token = options_.api_key;
  request.timeout = options_.timeout;
  return request;
}

void TargetServer::Post(std::string body, absl::Time start, AnswerCallback done) {
  const auto stream = std::make_shared<CompletionStream>();
  ClientRequest request =
      RequestTo(options_.route == TargetRoute::kChat ? kChatPath : kCompletionsPath);
  request.content_type = "application/json";
  request.body = std::move(body);
  request.on_body = [stream, start](int status, std::string_view piece) {
    stream->Add(status, piece, MonotonicNow() - start);
  };
  request.on_end = [stream, done = std::move(done)](const StatusOr<int>& status) {
    done(std::move(*stream).Finish(status));
  };
  client_->Send(std::move(request));
}

template <typename T>
StatusOr<T> TargetServer::Await(const std::optional<StatusOr<T>>& result) {
  while (!result && !should_stop()) client_->RunUntil(MonotonicNow() + kPollInterval);
  client_->AbandonAll();
  return result.value_or(absl::CancelledError("interrupted"));
}

StatusOr<std::string> TargetServer::FirstModel() {
  std::string body;
  std::optional<StatusOr<int>> ended;
  ClientRequest request = RequestTo("/models");
  request.on_body = [&](int, std::string_view piece) { body += piece; };
  request.on_end = [&](const StatusOr<int>& status) { ended = status; };
  client_->Send(std::move(request));
  ASSIGN_OR_RETURN(const int http_status, Await(ended));
  if (http_status != 200) return HttpFailure(http_status, body);
  try {
    return Json::parse(body).at("data").at(0).at("id").get<std::string>();
  } catch (const Json::exception&) {
    return NotFound("the response lists no model");
  }
}

StatusOr<int> TargetServer::CountTokens(std::vector<std::string> messages) {
  std::optional<StatusOr<CompletionResult>> ended;
  Post(Body(TextPrompt(std::move(messages)), /*max_tokens=*/1), MonotonicNow(),
       [&](StatusOr<CompletionResult> answer) { ended = std::move(answer); });
  ASSIGN_OR_RETURN(const CompletionResult answer, Await(ended));
  if (!answer.input_tokens) return Unimplemented("its streams report no usage");
  return *answer.input_tokens;
}

Status TargetServer::MeasureOverheads(bool for_conversations) {
  ASSIGN_OR_RETURN(const int shortest, CountTokens({ShortestQuestion()}));
  ASSIGN_OR_RETURN(const int longer, CountTokens({QuestionWithEveryWord()}));
  // No tokenizer packs these words several to a token.
  if (longer - shortest < kWordCount / 2) return Internal("its counts do not follow the prompt");
  const double per_word = static_cast<double>(longer - shortest) / kWordCount;
  overheads_ = {.tokens_per_word = per_word, .first_message = shortest - per_word};
  if (!for_conversations) return OkStatus();
  ASSIGN_OR_RETURN(const int two_turns,
                   CountTokens({ShortestQuestion(), "the", ShortestQuestion()}));
  overheads_.later_turn = two_turns - shortest - 2 * per_word;
  return OkStatus();
}

}  // namespace rekindle
