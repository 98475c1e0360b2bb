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
  HttpUrl url;                       // Of the server, its API or one of the two routes.
  std::optional<TargetRoute> route;  // By default the URL's, or else chat.
  std::optional<std::string> model;  // By default the first that the server lists.
  std::string api_key;
  std::string extra_body = "{}";  // A JSON merge patch for each request.
  absl::Duration timeout = absl::Minutes(10);
  std::function<bool()> should_stop = [] { return false; };  // Polled.
};

// An OpenAI-compatible server under test. Not thread-safe.
class TargetServer {
 public:
  // Finds the model. Unless prompts go as token ids, also learns what text costs there from
  // requests for one token: two, and a third if `for_conversations`.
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
  Status LearnCosts(bool for_conversations);

  TargetOptions options_;  // With the route and the model, and the API's path in the URL.
  std::unique_ptr<HttpClient> client_ = HttpClient::Create();
  TokenOverheads costs_;
};

// Whether `text` is a JSON object, as extra_body must be.
Status CheckExtraBody(const std::string& text);

}  // namespace rekindle
