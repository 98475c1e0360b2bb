// A fixture that serves the API on a real socket, with the real model's tokenizer and template and
// a scripted Generator.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/openai/openai_api.h"
#include "frontend/server/single_model_catalog.h"
#include "tests/support/mailbox.h"
#include "tests/support/socket_client.h"

namespace rekindle {

inline constexpr std::string_view kChat = "/v1/chat/completions";
inline constexpr std::string_view kText = "/v1/completions";

class ScriptedGenerator final : public Generator {
 public:
  struct Stream {
    GenerateRequest request;
    EventSink sink;
  };

  // Answers every later request with `tokens`, as far as the request's stop tokens and limit allow.
  // Before this is called, the test sends the events itself.
  void Play(std::vector<Token> tokens);

  // Fails every later request before Generate() returns.
  void Refuse(Status error);

  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;

  Mailbox<Stream> started;
  Mailbox<std::string> released;  // The ids of streams whose Generation has been destroyed.

 private:
  std::mutex mutex_;
  std::optional<std::vector<Token>> script_;
  Status refusal_;
};

class ApiTest : public testing::Test {
 protected:
  ApiTest() { Start(RealModel()); }

  static StatusOr<TextProcessor> LoadFolder(const std::filesystem::path& folder);
  static ServedModel RealModel();
  // Tokenises each piece on its own, and joins the results.
  static std::vector<Token> Tokens(const std::vector<std::string>& pieces);
  // Returns a small valid body for `path`, with the JSON `members` merged into it.
  static std::string Body(std::string_view path, std::string_view members);
  // Returns the data of each event before [DONE].
  static std::vector<nlohmann::json> Events(const RawResponse& response);

  void Start(ServedModel model, ApiOptions options = {});
  int port() const { return server_->port(); }

  RawResponse Post(std::string_view path, std::string_view members = "");
  // Sends a request, expects a 200, and returns the response's body.
  nlohmann::json Ask(std::string_view path, std::string_view members = "");
  // Returns the first choice's "text|finish_reason". Chat and text completions, streamed and not,
  // must all agree on it.
  std::string Answer(std::string_view members = "");
  // Sends a request, and returns what the Generator received.
  GenerateRequest Passed(std::string_view path, std::string_view members = "");

  double Metric(std::string_view name, std::string_view label = "");
  double Counted(int status);

  Metrics metrics_{"pool", "smol"};
  ScriptedGenerator generator_;
  PlacementLog placements_;
  std::optional<SingleModelCatalog> catalog_;
  std::unique_ptr<HttpHandler> api_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace rekindle
