#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/client/http_client.h"
#include "tools/load/completion_stream.h"
#include "tools/load/prompt_text.h"
#include "tools/workload/workload.h"

namespace rekindle {

enum class TargetRoute { kChat, kCompletions, kTokenIds };

struct TargetOptions {
  HttpUrl url;  // The URL of the server, of its API, or of the chat or completions route.
  std::optional<TargetRoute> route;  // The default is the URL's route, or else chat.
  std::optional<std::string> model;  // The default is the first that the server lists.
  std::string api_key;
  std::string extra_body = "{}";  // A JSON merge patch for each request.
  absl::Duration timeout = absl::Minutes(10);
  // This is polled while waiting, so that the user can interrupt a run.
  std::function<bool()> should_stop = [] { return false; };
};

// An OpenAI-compatible server under test. Not thread-safe.
class TargetServer {
 public:
  // Finds the model's name. Unless prompts are sent as token ids, it also measures the server's
  // TokenOverheads. That takes two requests for one token each, and a third if `for_conversations`.
  static StatusOr<TargetServer> Open(TargetOptions options, bool for_conversations);

  using AnswerCallback = std::function<void(StatusOr<CompletionResult>)>;

  // `done` is called within client().RunUntil(). The answer's times count from `start`.
  void Send(const WorkloadRequest& request, const PastAnswers& answers, absl::Time start,
            AnswerCallback done);

  HttpClient& client() { return *client_; }
  const std::string& model() const { return *options_.model; }
  bool should_stop() const { return options_.should_stop(); }

 private:
  explicit TargetServer(TargetOptions options) : options_(std::move(options)) {}

  ClientRequest RequestTo(std::string_view route) const;
  std::string Body(const nlohmann::json& prompt, int max_tokens) const;
  nlohmann::json TextPrompt(std::vector<std::string> messages) const;
  void Post(std::string body, absl::Time start, AnswerCallback done);

  template <typename T>
  StatusOr<T> Await(const std::optional<StatusOr<T>>& result);
  StatusOr<std::string> FirstModel();
  StatusOr<int> CountTokens(std::vector<std::string> messages);
  Status MeasureOverheads(bool for_conversations);

  // Open() fills in the route and the model, and sets the URL's path to the API's.
  TargetOptions options_;
  std::unique_ptr<HttpClient> client_ = HttpClient::Create();
  TokenOverheads overheads_;
};

// Fails unless `text` is a JSON object, as `extra_body` must be.
Status CheckExtraBody(const std::string& text);

}  // namespace rekindle
