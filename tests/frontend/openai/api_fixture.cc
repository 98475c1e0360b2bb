#include "tests/frontend/openai/api_fixture.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using nlohmann::json;

class ScriptedGeneration final : public Generation {
 public:
  ScriptedGeneration(Mailbox<std::string>& released, std::string id)
      : released_(released), id_(std::move(id)) {}
  ~ScriptedGeneration() override { released_.Put(id_); }

 private:
  Mailbox<std::string>& released_;
  std::string id_;
};

void PlayTo(const EventSink& sink, const std::vector<Token>& script, const SamplingParams& limits) {
  sink(Accepted{"engine-0"});
  Finished finished{.reason = FinishReason::kLength, .usage = {}};
  for (const Token token : script) {
    if (finished.usage.output_tokens++ == limits.max_tokens) break;
    SampledToken sampled{token, -0.5F, {}};
    for (int i = 0; i < limits.top_logprobs.value_or(0); ++i) {
      sampled.top.push_back({token + i, -0.5F - static_cast<float>(i)});
    }
    sink(sampled);
    if (std::ranges::count(limits.stop_tokens, token) > 0) {
      finished.reason = FinishReason::kStop;
      break;
    }
  }
  sink(finished);
}

// Returns "text|finish_reason" for the first choice in `parts`. `pointer` is the JSON pointer to
// its text.
std::string Summary(const std::vector<json>& parts, const char* pointer) {
  std::string summary;
  for (const json& part : parts) {
    const json& choice = part.at("choices").at(0);
    summary += choice.at(json::json_pointer(pointer)).get<std::string>();
    const json& reason = choice.at("finish_reason");
    if (!reason.is_null()) summary += "|" + reason.get<std::string>();
  }
  return summary;
}

}  // namespace

void ScriptedGenerator::Play(std::vector<Token> tokens) {
  const std::lock_guard lock(mutex_);
  script_ = std::move(tokens);
}

void ScriptedGenerator::Refuse(Status error) {
  const std::lock_guard lock(mutex_);
  refusal_ = std::move(error);
}

std::unique_ptr<Generation> ScriptedGenerator::Generate(GenerateRequest request, EventSink sink) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Generation> generation;
  if (refusal_.ok()) {
    generation = std::make_unique<ScriptedGeneration>(released, request.id);
    if (script_) PlayTo(std::exchange(sink, nullptr), *script_, request.sampling);
  } else {
    std::exchange(sink, nullptr)(Failed{refusal_});
  }
  started.Put({std::move(request), std::move(sink)});
  return generation;
}

StatusOr<TextProcessor> ApiTest::LoadFolder(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const TextFiles files, ReadTextFiles(folder));
  return LoadTextProcessor(files);
}

ServedModel ApiTest::RealModel() {
  static const TextProcessor kModelText = Must(LoadFolder(RealModelFolder()));
  return ServedModel::From({.digest = "digest",
                            .max_model_len = 256,
                            .vocab_size = 49152,
                            .end_tokens = {0, 16},
                            .sampling_defaults = {},
                            .text_files = {}},
                           kModelText);
}

std::vector<Token> ApiTest::Tokens(const std::vector<std::string>& pieces) {
  std::vector<Token> tokens;
  for (const std::string& piece : pieces) {
    const std::vector<Token> more = Must(RealModel().text.tokenizer->Encode(piece, false));
    tokens.insert(tokens.end(), more.begin(), more.end());
  }
  return tokens;
}

std::string ApiTest::Body(std::string_view path, std::string_view members) {
  const char* input =
      path == kChat ? R"("messages":[{"role":"user","content":"Hi"}])" : R"("prompt":"Hi")";
  return fmt::format(R"({{"model":"smol",{}{}{}}})", input, members.empty() ? "" : ",", members);
}

std::vector<json> ApiTest::Events(const RawResponse& response) {
  EXPECT_EQ(response.headers.at("content-type"), "text/event-stream; charset=utf-8");
  EXPECT_TRUE(response.body.ends_with("\n\ndata: [DONE]\n\n")) << response.body;
  std::vector<json> events;
  std::istringstream lines(response.body);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("data: {")) events.push_back(json::parse(line.substr(6)));
  }
  return events;
}

void ApiTest::Start(ServedModel model, ApiOptions options) {
  server_ = Must(HttpServer::Bind("127.0.0.1", 0));
  api_.reset();
  const std::shared_ptr<Generator> unowned(std::shared_ptr<void>(), &generator_);
  catalog_.emplace(
      std::vector<std::string>{"smol", "org/alias"},
      ModelBinding{std::make_shared<ServedModel>(std::move(model)), unowned, {"pool", "smol"}},
      placements_);
  api_ = OpenAiApi::Create(*catalog_, metrics_, std::move(options));
  server_->Serve(*api_);
}

RawResponse ApiTest::Post(std::string_view path, std::string_view members) {
  return Fetch(port(), "POST", path, Body(path, members));
}

json ApiTest::Ask(std::string_view path, std::string_view members) {
  const RawResponse response = Post(path, members);
  if (response.status != 200) throw std::runtime_error(response.body);
  return json::parse(response.body);
}

std::string ApiTest::Answer(std::string_view members) {
  const std::string streamed =
      fmt::format(R"({}{}"stream":true)", members, members.empty() ? "" : ",");
  std::string answer = Summary({Ask(kChat, members)}, "/message/content");
  EXPECT_EQ(Summary(Events(Post(kChat, streamed)), "/delta/content"), answer);
  EXPECT_EQ(Summary({Ask(kText, members)}, "/text"), answer);
  EXPECT_EQ(Summary(Events(Post(kText, streamed)), "/text"), answer);
  return answer;
}

GenerateRequest ApiTest::Passed(std::string_view path, std::string_view members) {
  while (!generator_.started.empty()) generator_.started.Take();
  generator_.Play(std::vector<Token>());
  Ask(path, members);
  return generator_.started.Take().request;
}

double ApiTest::Metric(std::string_view name, std::string_view label) {
  std::istringstream lines(Fetch(port(), "GET", "/metrics").body);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(name) && line.find(label) != std::string::npos) {
      return std::stod(line.substr(line.rfind(' ')));
    }
  }
  throw std::runtime_error(fmt::format("no metric {} {}", name, label));
}

double ApiTest::Counted(int status) {
  return Metric("rekindle_requests_total",
                fmt::format(R"(code="{}",model="smol",pool="pool",tenant="default")", status));
}

}  // namespace rekindle
