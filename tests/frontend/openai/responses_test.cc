// Tests what the API sends back: text, JSON shapes and usage, and how streams end or fail.
#include <limits>
#include <nlohmann/json.hpp>

#include "tests/frontend/openai/api_fixture.h"

namespace rekindle {
namespace {

using nlohmann::json;
using Stream = ScriptedGenerator::Stream;

constexpr Token kImEnd = 2;  // The tokenizer's end token, which the fixture's config leaves out.

Finished FinishedWithCached(int tokens, FinishReason reason = FinishReason::kLength) {
  Finished finished{.reason = reason, .usage = {}};
  finished.usage.cached_tokens[Tier::kDevice] = 1;
  finished.usage.cached_tokens[Tier::kNvme] = tokens - 1;
  return finished;
}

TEST_F(ApiTest, AnswersAChatInOpenAisShape) {
  generator_.Play(Tokens({"Hello", " \"you\"\n", "<|im_end|>"}));
  RawResponse response = Post(kChat, R"("model":"org/alias")");
  json body = json::parse(response.body);
  EXPECT_EQ(body["id"], response.headers["x-request-id"]);
  EXPECT_EQ(body["id"], generator_.started.Take().request.id);
  EXPECT_NE(body["id"], Ask(kChat)["id"]);
  EXPECT_EQ(response.headers["x-rekindle-engine"], "engine-0");
  EXPECT_EQ(body["object"], "chat.completion");
  EXPECT_EQ(body["model"], "org/alias");
  EXPECT_EQ(body["choices"], R"([{"index":0,"logprobs":null,"finish_reason":"stop","message":
      {"role":"assistant","content":"Hello \"you\"\n","refusal":null}}])"_json);
}

TEST_F(ApiTest, AStreamNamesTheRoleOnceAndEndsWithUsageOnlyIfAsked) {
  generator_.Play(Tokens({"a", "b", "<|im_end|>"}));
  EXPECT_EQ(Events(Post(kChat, R"("stream":true)")).size(), 4);
  auto events = Events(Post(kChat, R"("stream":true,"stream_options":{"include_usage":true})"));
  ASSERT_EQ(events.size(), 5);
  EXPECT_EQ(events[0]["object"], "chat.completion.chunk");
  EXPECT_EQ(events[0]["choices"][0]["delta"], R"({"role":"assistant","content":""})"_json);
  EXPECT_EQ(events[1]["choices"][0]["delta"], R"({"content":"a"})"_json);
  EXPECT_EQ(events[4]["choices"], json::array());
  EXPECT_EQ(events[4]["usage"]["completion_tokens"], 3);
}

TEST_F(ApiTest, AStopStringMaySpanTokens) {
  generator_.Play(Tokens({"go E", "N", "D", " on"}));
  EXPECT_EQ(Answer(R"("stop":"END")"), "go |stop");
  EXPECT_EQ(Answer(R"("stop":["","END"],"include_stop_str_in_output":true)"), "go END|stop");
  EXPECT_EQ(Answer(R"("stop":["END"],"max_tokens":3)"), "go EN|length");
  EXPECT_EQ(Answer(R"("stop":["END"],"max_tokens":4)"), "go |stop");
  EXPECT_EQ(Answer(R"("stop":["END"," on"],"min_tokens":4)"), "go END|stop");
}

TEST_F(ApiTest, ACharacterMaySpanTokensOrBeCutShort) {
  const std::vector<Token> tokens = Tokens({"鬱"});
  ASSERT_EQ(tokens.size(), 3);
  generator_.Play(tokens);
  EXPECT_EQ(Answer(), "鬱|length");
  EXPECT_EQ(Answer(R"("max_tokens":1)"), "\uFFFD|length");
  EXPECT_EQ(Answer(R"("stop":"鬱")"), "|stop");
}

TEST_F(ApiTest, AnyEndTokenStopsAndIgnoreEosPassesAll) {
  const std::vector<Token> text = Tokens({"a", "b"});
  for (const Token end : {0, 16, kImEnd}) {
    generator_.Play(std::vector{text[0], end, text[1]});
    EXPECT_EQ(Answer(), "a|stop");
    EXPECT_EQ(Answer(R"("ignore_eos":true)"), "ab|length");
  }
  EXPECT_EQ(Answer(R"("ignore_eos":true,"skip_special_tokens":false)"), "a<|im_end|>b|length");
  EXPECT_EQ(Answer(fmt::format(R"("ignore_eos":true,"stop_token_ids":[{}])", text[1])), "a|stop");
}

TEST_F(ApiTest, ReportsLogprobsInBothShapes) {
  generator_.Play(Tokens({"a", "鬱", "b"}));
  json chat = Ask(kChat, R"("logprobs":true,"top_logprobs":2)")["choices"][0]["logprobs"];
  EXPECT_EQ(chat["content"][0], R"({"token":"a","logprob":-0.5,"bytes":[97],"top_logprobs":[
      {"token":"a","logprob":-0.5,"bytes":[97]},{"token":"b","logprob":-1.5,"bytes":[98]}]})"_json);
  EXPECT_EQ(chat["content"][1]["bytes"], json::array({0xE9}));
  auto events = Events(Post(kChat, R"("logprobs":true,"top_logprobs":2,"stream":true)"));
  EXPECT_EQ(events[0]["choices"][0]["logprobs"]["content"], json::array());
  EXPECT_EQ(events[2]["choices"][0]["logprobs"]["content"], json::array({chat["content"][1]}));

  json text = Ask(kText, R"("logprobs":2)")["choices"][0]["logprobs"];
  EXPECT_EQ(text["tokens"], R"(["a","bytes:\\xe9","bytes:\\xac","bytes:\\xb1","b"])"_json);
  EXPECT_EQ(text["text_offset"], json::array({0, 1, 1, 1, 2}));
  EXPECT_EQ(text["token_logprobs"][4], -0.5);
  EXPECT_EQ(text["top_logprobs"][0], R"({"a":-0.5,"b":-1.5})"_json);
}

TEST_F(ApiTest, AnImpossibleTokenStillGivesValidJson) {
  SocketClient client(port());
  client.SendRequest("POST", kText, Body(kText, R"("logprobs":0)"));
  const Stream stream = generator_.started.Take();
  stream.sink(Accepted{});
  stream.sink(SampledToken{100, -std::numeric_limits<float>::infinity(), {}});
  stream.sink(Finished{});
  json body = json::parse(client.ReadResponse().body);
  EXPECT_EQ(body["choices"][0]["logprobs"]["token_logprobs"][0], -9999);
}

TEST_F(ApiTest, ABatchGivesNChoicesForEachPromptInOrder) {
  generator_.Play(Tokens({"!"}));
  json body = Ask(kText, R"("prompt":["a b","c"],"n":2,"seed":7,"echo":true)");
  ASSERT_EQ(body["choices"].size(), 4);
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(body["choices"][i]["index"], i);
    EXPECT_EQ(body["choices"][i]["text"], i < 2 ? "a b!" : "c!");
    EXPECT_EQ(generator_.started.Take().request.sampling.seed, 7 + i % 2);
  }
  EXPECT_EQ(body["usage"]["prompt_tokens"], 3);
  EXPECT_EQ(body["usage"]["total_tokens"], 7);
}

TEST_F(ApiTest, AskingForNoTokensGivesOnlyTheEcho) {
  generator_.Play(Tokens({"!"}));
  json body = Ask(kText, fmt::format(R"("prompt":[{}],"max_tokens":0,"echo":true)",
                                     json(Tokens({"a b"})).dump()));
  EXPECT_EQ(body["choices"][0]["text"], "a b");
  EXPECT_EQ(body["choices"][0]["finish_reason"], "length");
  EXPECT_EQ(body["usage"]["prompt_tokens"], 2);
  EXPECT_EQ(body["usage"]["completion_tokens"], 0);
}

TEST_F(ApiTest, ALongPromptIsComputedOnceForAllItsChoices) {
  SocketClient client(port());
  const std::string prompt = json(std::vector<Token>(200, 100)).dump();
  client.SendRequest("POST", kText, Body(kText, R"("n":2,"prompt":)" + prompt));
  const Stream first = generator_.started.Take();
  first.sink(Accepted{"a"});
  Fetch(port(), "GET", "/healthz");
  EXPECT_TRUE(generator_.started.empty());
  first.sink(SampledToken{100, 0, {}, FinishedWithCached(64).usage});
  const Stream second = generator_.started.Take();
  second.sink(Accepted{"b"});
  first.sink(FinishedWithCached(64));
  second.sink(FinishedWithCached(192));
  RawResponse response = client.ReadResponse();
  EXPECT_EQ(response.headers["x-rekindle-engine"], "a, b");
  EXPECT_EQ(json::parse(response.body)["usage"], R"({"prompt_tokens":200,"completion_tokens":1,
      "total_tokens":201,"prompt_tokens_details":{"cached_tokens":64},
      "prompt_cache_hit_tokens":64,"prompt_cache_miss_tokens":136})"_json);
}

TEST_F(ApiTest, AStopStringCancelsTheEngineAndKeepsTheUsage) {
  SocketClient client(port());
  client.SendRequest("POST", kChat, Body(kChat, R"("stop":"b")"));
  const Stream stream = generator_.started.Take();
  stream.sink(Accepted{});
  for (const Token token : Tokens({"a", "b", "c"})) {
    stream.sink(SampledToken{token, 0, {}, FinishedWithCached(5).usage});
  }
  EXPECT_EQ(generator_.released.Take(), stream.request.id);
  stream.sink(FinishedWithCached(5, FinishReason::kCancelled));
  json body = json::parse(client.ReadResponse().body);
  EXPECT_EQ(body["choices"][0]["message"]["content"], "a");
  EXPECT_EQ(body["usage"]["completion_tokens"], 2);
  EXPECT_EQ(body["usage"]["prompt_cache_hit_tokens"], 5);
}

TEST_F(ApiTest, ADisconnectCancelsAtEveryStage) {
  int disconnects = 0;
  for (const char* form : {R"("stream":true)", R"("stream":false)"}) {
    for (int events = 0; events <= 2; ++events) {
      std::optional<SocketClient> client(port());
      client->SendRequest("POST", kChat, Body(kChat, form));
      const Stream stream = generator_.started.Take();
      if (events > 0) stream.sink(Accepted{});
      if (events > 1) stream.sink(SampledToken{100, 0, {}});
      EXPECT_EQ(Counted(499), disconnects);
      EXPECT_TRUE(generator_.released.empty());
      client.reset();
      EXPECT_EQ(generator_.released.Take(), stream.request.id);
      stream.sink(Finished{.reason = FinishReason::kCancelled, .usage = {}});
      EXPECT_EQ(Counted(499), ++disconnects);
    }
  }
  EXPECT_EQ(Counted(200) + Counted(503), 0);
}

TEST_F(ApiTest, StoppingTheServerCancelsAndLateEventsAreHarmless) {
  const SocketClient client(port());
  client.SendRequest("POST", kChat, Body(kChat, ""));
  const Stream stream = generator_.started.Take();
  server_.reset();
  api_.reset();
  EXPECT_FALSE(generator_.released.empty());
  stream.sink(Failed{Unavailable("gone")});
}

TEST_F(ApiTest, AChoiceThatFindsTheQueueFullTakesThePlaceOfOneThatEnds) {
  SocketClient client(port());
  client.SendRequest("POST", kChat, Body(kChat, R"("stream":true,"n":2)"));
  const Stream first = generator_.started.Take();
  first.sink(Accepted{});
  generator_.started.Take().sink(Failed{ResourceExhausted("the queue is full")});
  EXPECT_EQ(client.ReadHead().status, 200);
  EXPECT_TRUE(generator_.started.empty());
  first.sink(Finished{});
  const Stream second = generator_.started.Take();
  EXPECT_TRUE(second.request.was_accepted && !first.request.was_accepted);
  EXPECT_EQ(second.request.sampling.seed, first.request.sampling.seed + 1);
  second.sink(Accepted{});
  second.sink(Finished{});
  while (!client.ReadChunk().empty()) continue;
  EXPECT_EQ(Counted(200), 1);
}

TEST_F(ApiTest, AFullQueueIsA429IfItTakesNoChoice) {
  SocketClient client(port());
  client.SendRequest("POST", kChat, Body(kChat, R"("stream":true,"n":2)"));
  const Stream first = generator_.started.Take();
  first.sink(Failed{ResourceExhausted("the queue is full")});
  generator_.started.Take().sink(Failed{ResourceExhausted("the queue is full")});
  RawResponse response = client.ReadResponse();
  EXPECT_EQ(response.status, 429);
  EXPECT_EQ(response.headers["retry-after"], "1");
  EXPECT_EQ(json::parse(response.body), R"({"error":{"message":"the queue is full",
      "type":"rate_limit_error","param":null,"code":"rate_limit_exceeded"}})"_json);
  EXPECT_EQ(generator_.released.Take(), first.request.id);
  EXPECT_EQ(Fetch(port(), "GET", "/healthz").status, 200);
  EXPECT_EQ(Counted(429), 1);
}

TEST_F(ApiTest, ARefusalKeepsItsStatusAndNoOtherChoiceIsTried) {
  for (const auto& [error, status] :
       std::vector<std::pair<Status, int>>{{OutOfRange("no room"), 400},
                                           {Unavailable("draining"), 503},
                                           {Internal("fault"), 500}}) {
    generator_.Refuse(error);
    const RawResponse response = Post(kChat, R"("stream":true,"n":3)");
    EXPECT_EQ(response.status, status);
    EXPECT_EQ(json::parse(response.body)["error"]["message"], std::string(Message(error)));
    generator_.started.Take();
    EXPECT_TRUE(generator_.started.empty());
  }
}

TEST_F(ApiTest, AStreamThatFailsLaterEndsWithAnErrorEvent) {
  for (const GenerateEvent& end : std::vector<GenerateEvent>{
           Failed{Unavailable("lost")}, Finished{FinishReason::kCancelled, {}}}) {
    SocketClient client(port());
    client.SendRequest("POST", kChat, Body(kChat, R"("stream":true)"));
    const Stream stream = generator_.started.Take();
    stream.sink(Accepted{});
    stream.sink(SampledToken{100, 0, {}});
    EXPECT_EQ(client.ReadHead().status, 200);
    EXPECT_TRUE(client.ReadChunk().starts_with("data: {"));
    stream.sink(end);
    const std::string event = client.ReadChunk();
    EXPECT_TRUE(event.starts_with("event: error\ndata: {")) << event;
    EXPECT_EQ(json::parse(event.substr(event.find('{')))["error"]["type"], "server_error");
    EXPECT_EQ(client.ReadChunk(), "");
  }
  EXPECT_EQ(Counted(503), 2);
}

TEST_F(ApiTest, ARequestThatNoEngineTookIsBoundAgainAndCountedOnce) {
  Start(RealModel(), {.ready = {}, .rebinds = 1});
  SocketClient client(port());
  client.SendRequest("POST", kText, Body(kText, ""));
  const ScriptedGenerator::Stream first = generator_.started.Take();
  generator_.Play(Tokens({"a"}));
  first.sink(Failed{Unavailable("that model has gone")});
  EXPECT_EQ(client.ReadResponse().status, 200);
  generator_.Refuse(Unavailable("so has this one"));
  EXPECT_EQ(Post(kText).status, 503);
  EXPECT_EQ((std::vector{Counted(200), Counted(503)}), (std::vector{1.0, 1.0}));
}

TEST_F(ApiTest, AnUnstreamedResponseIsBounded) {
  ServedModel model = RealModel();
  model.max_model_len = 1 << 20;
  Start(model);
  generator_.Play(std::vector<Token>(20000, Tokens({std::string(32, '-')})[0]));
  const RawResponse response = Post(kChat, R"("logprobs":true,"top_logprobs":20,"n":4)");
  ASSERT_EQ(response.status, 400);
  EXPECT_EQ(json::parse(response.body)["error"]["param"], "stream");
}

TEST_F(ApiTest, CountsRequestsAndTokenLatencies) {
  for (const int status : {200, 400, 404, 429, 499, 500, 503, 504}) EXPECT_EQ(Counted(status), 0);
  generator_.Play(Tokens({"a", "b", "c"}));
  Ask(kChat, R"("n":2)");
  Ask("/tokenize");
  Post(kText, R"("n":0)");
  Post(kText, R"("model":"other")");
  for (const int status : {200, 400, 404}) EXPECT_EQ(Counted(status), 1);
  EXPECT_EQ(Metric("rekindle_time_to_first_token_seconds_count"), 1);
  EXPECT_EQ(Metric("rekindle_inter_token_latency_seconds_count"), 4);
}

}  // namespace
}  // namespace rekindle
