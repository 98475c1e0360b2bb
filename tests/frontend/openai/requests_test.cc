// Tests how the API reads requests: routes, fields, prompts and bad input.
#include <atomic>
#include <nlohmann/json.hpp>

#include "tests/frontend/openai/api_fixture.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using nlohmann::json;

testing::AssertionResult IsError(const RawResponse& response, int status, const json& param,
                                 std::string_view part) {
  const json error = json::parse(response.body).value("error", json::object());
  if (response.status == status && error.at("param") == param &&
      error.at("message").get<std::string>().find(part) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << response.status << " " << response.body.substr(0, 400);
}

std::string Repeat(std::string_view text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

// Writes a tokenizer that has three tokens and adds BOS by itself.
void WriteTinyTokenizer(const std::filesystem::path& folder) {
  WriteFile(folder / "tokenizer.json", R"({
    "added_tokens":[{"id":0,"content":"<s>","special":true,"single_word":false,"lstrip":false,
                     "rstrip":false,"normalized":false}],
    "pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false,"use_regex":true},
    "decoder":{"type":"ByteLevel"},
    "post_processor":{"type":"TemplateProcessing","pair":[],
      "single":[{"SpecialToken":{"id":"<s>","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],
      "special_tokens":{"<s>":{"id":"<s>","ids":[0],"tokens":["<s>"]}}},
    "model":{"type":"BPE","vocab":{"<s>":0,"H":1,"i":2},"merges":[]}})");
}

TEST_F(ApiTest, PassesEverySamplingFieldOn) {
  const GenerateRequest request = Passed(kChat, R"("temperature":0.5,"top_p":0.25,"top_k":7.0,
      "min_p":0.125,"presence_penalty":1,"frequency_penalty":-1,"repetition_penalty":1.5,"seed":-1,
      "logit_bias":{"5":-100,"49151":2.5},"max_tokens":3,"max_completion_tokens":9,"min_tokens":2,
      "stop_token_ids":[77],"logprobs":true,"priority":-3,"cache_salt":"s","prompt_cache_key":"k")");
  const SamplingParams& sampling = request.sampling;
  EXPECT_EQ(
      (std::vector{sampling.temperature, sampling.top_p, sampling.min_p, sampling.presence_penalty,
                   sampling.frequency_penalty, sampling.repetition_penalty}),
      (std::vector<float>{0.5, 0.25, 0.125, 1, -1, 1.5}));
  EXPECT_EQ((std::vector{sampling.top_k, sampling.max_tokens, sampling.min_tokens,
                         sampling.top_logprobs.value_or(-1), request.priority}),
            (std::vector{7, 9, 2, 0, -3}));
  EXPECT_EQ(sampling.seed, UINT64_MAX);
  EXPECT_EQ(sampling.logit_bias, (std::vector<std::pair<Token, float>>{{5, -100}, {49151, 2.5}}));
  EXPECT_EQ(sampling.stop_tokens, (std::vector<Token>{77, 0, 16, 2}));
  EXPECT_EQ((std::vector{request.model_digest, request.tenant, request.salt, request.session}),
            (std::vector<std::string>{"digest", "default", "s", "k"}));
}

TEST_F(ApiTest, FillsInTheModelsDefaultsASeedAndALimit) {
  ServedModel model = RealModel();
  model.sampling_defaults.temperature = 0.75;
  model.sampling_defaults.top_k = 20;
  Start(model);
  const GenerateRequest chat = Passed(kChat, R"("temperature":null,"model":null)");
  EXPECT_EQ(chat.sampling.temperature, 0.75);
  EXPECT_EQ(chat.sampling.top_k, 20);
  EXPECT_EQ(chat.sampling.max_tokens, 256 - chat.prompt.size());
  EXPECT_NE(chat.sampling.seed, Passed(kChat).sampling.seed);
  EXPECT_EQ(Passed(kChat, R"("top_k":-1)").sampling.top_k, 0);
  EXPECT_EQ(Passed(kText).sampling.max_tokens, 16);
  EXPECT_EQ(Passed(kText, R"("prompt":[)" + Repeat("5,", 254) + "5]").sampling.max_tokens, 1);
}

TEST_F(ApiTest, IgnoresUnknownFieldsAndThoseThatAskForNothing) {
  EXPECT_EQ(Passed(kChat, R"("novel":{"a":[1]},"user":"u","tools":[],"tool_choice":"auto","n":null,
      "response_format":{"type":"text"},"store":false,"best_of":1,"audio":null,"stop":[])")
                .prompt,
            Passed(kChat).prompt);
}

TEST_F(ApiTest, RendersPartsAndTheDeveloperRole) {
  const GenerateRequest request = Passed(kChat, R"("messages":[{"role":"developer","content":"Be"},
      {"role":"user","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
      {"role":"assistant","content":null,"tool_calls":null}])");
  EXPECT_EQ(request.prompt, Tokens({"<|im_start|>system\nBe<|im_end|>\n<|im_start|>user\na\nb"
                                    "<|im_end|>\n<|im_start|>assistant\n<|im_end|>\n"
                                    "<|im_start|>assistant\n"}));
}

TEST_F(ApiTest, TheGenerationPromptCanBeLeftOut) {
  const std::string messages = R"("messages":[{"role":"system","content":"Be"}],)";
  for (const char* member : {R"("add_generation_prompt":false)",
                             R"("chat_template_kwargs":{"add_generation_prompt":false})"}) {
    EXPECT_EQ(Passed(kChat, messages + member).prompt,
              Tokens({"<|im_start|>system\nBe<|im_end|>\n"}));
  }
}

TEST_F(ApiTest, ATemplateSeesReasoningByAnyNameAndMustWriteSomething) {
  ServedModel model = RealModel();
  model.text.chat_template =
      Must(ChatTemplate::Load(std::nullopt, "{{ messages[0].reasoning_content }}"));
  Start(model);
  for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
    const auto members = fmt::format(R"("messages":[{{"role":"assistant","{}":"Hm"}}])", name);
    EXPECT_EQ(Passed(kChat, members).prompt, Tokens({"Hm"})) << name;
  }
  EXPECT_TRUE(IsError(Post(kChat), 400, "messages", "chat template as no text"));
}

TEST_F(ApiTest, RefusesABadFieldByName) {
  struct Case {
    std::string_view path, members, param, part;
  };
  const std::string long_stop = R"("stop":[")" + Repeat("x", 257) + R"("])";
  const std::string long_batch = R"("prompt":[)" + Repeat(R"("a",)", 128) + R"("a"])";
  for (const auto& [path, members, param, part] : std::vector<Case>{
           {kChat, R"("model":5)", "model", "must be a string, not 5"},
           {kChat, R"("temperature":"hot")", "temperature", "a number from 0 to 2"},
           {kChat, R"("top_p":1.5)", "top_p", "not 1.5"},
           {kChat, R"("max_tokens":0)", "max_tokens", "an integer from 1"},
           {kChat, R"("max_tokens":4294967297)", "max_tokens", "an integer"},
           {kChat, R"("max_tokens":1.5)", "max_tokens", "an integer"},
           {kChat, R"("n":129)", "n", "to 128"},
           {kChat, R"("seed":1e30)", "seed", "64-bit"},
           {kChat, R"("stream":"yes")", "stream", "true or false"},
           {kChat, R"("stream_options":[])", "stream_options", "an object, not an array"},
           {kChat, R"("stop":[1])", "stop[0]", "a string"},
           {kChat, long_stop, "stop[0]", "the limit is 256"},
           {kChat, R"("top_logprobs":2)", "top_logprobs", "needs logprobs"},
           {kChat, R"("logprobs":true,"top_logprobs":21)", "top_logprobs", "to 20"},
           {kChat, R"("min_tokens":5,"max_tokens":4)", "min_tokens", "only 4"},
           {kChat, R"("logit_bias":{"5":101})", "logit_bias.5", "to 100"},
           {kChat, R"("logit_bias":{"5x":1})", "logit_bias", "token ids"},
           {kChat, R"("messages":null)", "messages", "is required"},
           {kChat, R"("messages":[])", "messages", "at least one"},
           {kChat, R"("messages":["hi"])", "messages[0]", "an object"},
           {kChat, R"("messages":[{"role":"user"}])", "messages[0].content", "is required"},
           {kChat, R"("messages":[{"role":"cat","content":""}])", "messages[0].role", "cat"},
           {kChat, R"("messages":[{"role":"tool","content":""}])", "messages[0].role", "tools"},
           {kChat, R"("messages":[{"role":"user","content":[{"type":"image_url"}]}])",
            "messages[0].content[0].type", "only text"},
           {kChat, R"("messages":[{"role":"assistant","tool_calls":[{}]}])",
            "messages[0].tool_calls", "a model with tools"},
           {kChat, R"("chat_template_kwargs":{"messages":[]})", "chat_template_kwargs.messages",
            "cannot be set"},
           {kChat, R"("chat_template_kwargs":{"continue_final_message":true})",
            "chat_template_kwargs.continue_final_message", "not supported"},
           {kChat, R"("logits_processors":["a.b"])", "logits_processors", "only supported"},
           {kChat, R"("tools":[{}],"tool_choice":"required")", "tools", "a model with tools"},
           {kChat, R"("response_format":{"type":"yaml"})", "response_format.type", "json_schema"},
           {kChat, R"("tool_choice":"required")", "tool_choice", "no tools"},
           {kText, R"("tools":[{}])", "tools", "chat only"},
           {kChat, R"("continue_final_message":true)", "continue_final_message", "not supported"},
           {kText, R"("prompt":null)", "prompt", "is required"},
           {kText, R"("prompt":"")", "prompt", "is empty"},
           {kText, R"("prompt":[])", "prompt", "is empty"},
           {kText, R"("prompt":[[1],[]])", "prompt[1]", "is empty"},
           {kText, R"("prompt":[1,"a"])", "prompt", "at index 1"},
           {kText, long_batch, "prompt", "the limit is 128"},
           {kText, R"("prompt":["a","b"],"n":65)", "n", "130 choices"},
           {kText, R"("suffix":"x")", "suffix", "only supported"},
           {kText, R"("best_of":2)", "best_of", "not supported"},
           {kText, R"("echo":true,"logprobs":0)", "echo", "with logprobs"},
           {"/tokenize", R"("messages":[])", "prompt", "not both"},
           {"/detokenize", "", "tokens", "is required"}}) {
    EXPECT_TRUE(IsError(Post(path, members), 400, param, part)) << members;
  }
  EXPECT_TRUE(generator_.started.empty());
}

TEST_F(ApiTest, RefusesATokenOutsideTheVocabularyInEveryField) {
  for (const char* id : {"-1", "49152", "4294967296", "99999999999999999999"}) {
    const auto refuses = [&](std::string_view path, std::string members, const char* param) {
      return IsError(Post(path, members.replace(members.find('#'), 1, id)), 400, param,
                     "token ids run from 0 to 49151");
    };
    EXPECT_TRUE(refuses(kText, R"("prompt":[1,#])", "prompt"));
    EXPECT_TRUE(refuses(kText, R"("prompt":[[1],[#]])", "prompt[1]"));
    EXPECT_TRUE(refuses(kChat, R"("stop_token_ids":[#])", "stop_token_ids"));
    EXPECT_TRUE(refuses(kChat, R"("logit_bias":{"#":1})", "logit_bias"));
    EXPECT_TRUE(refuses("/detokenize", R"("tokens":[#])", "tokens"));
  }
}

TEST_F(ApiTest, AStreamedRequestPastTheContextIsAPlain400) {
  const RawResponse response =
      Post(kText, R"("stream":true,"prompt":[)" + Repeat("5,", 255) + "5]");
  EXPECT_TRUE(IsError(response, 400, "prompt", "256 tokens but this model's context is 256"));
  EXPECT_EQ(json::parse(response.body)["error"]["code"], "context_length_exceeded");
  EXPECT_TRUE(
      IsError(Post(kText, R"("stream":true,"max_tokens":256)"), 400, "max_tokens", "at most 255"));
  EXPECT_EQ(Passed(kText, R"("max_tokens":255)").sampling.max_tokens, 255);
}

TEST_F(ApiTest, LongRunsOfOneCharacterGiveTokensOrA400) {
  for (const char* character : {"a", "\\n"}) {
    const std::string text = Repeat(character, 200000);
    const json tokens = Ask("/tokenize", fmt::format(R"("prompt":"{}")", text))["tokens"];
    EXPECT_TRUE(Ask("/detokenize", R"("tokens":)" + tokens.dump())["prompt"] ==
                json::parse('"' + text + '"'));
    const auto chat = fmt::format(R"("messages":[{{"role":"user","content":"{}"}}])", text);
    EXPECT_TRUE(IsError(Post(kChat, chat), 400, "messages", "context is 256"));
  }
}

TEST_F(ApiTest, TextFarBeyondTheContextIsNotTokenised) {
  const std::string text = Repeat("abc ", 1 << 18) + "d";
  const std::string prompt = fmt::format(R"("prompt":"{}")", text);
  EXPECT_TRUE(IsError(Post(kText, prompt), 400, "prompt", "has 1048577 bytes"));
  EXPECT_TRUE(IsError(Post("/tokenize", prompt), 400, "prompt", "the limit is 1048576"));
  const auto chat = fmt::format(R"("messages":[{{"role":"user","content":"{}"}}])", text);
  EXPECT_TRUE(IsError(Post(kChat, chat), 400, "messages", "the limit is 1048576"));

  ServedModel model = RealModel();
  model.max_model_len = 1 << 20;
  Start(model);
  EXPECT_GT(Passed(kText, prompt).prompt.size(), 1 << 18);
}

TEST_F(ApiTest, TokensFarBeyondTheContextAreNotSpelledOut) {
  const json tokens = std::vector<Token>(100000, Tokens({std::string(32, '-')})[0]);
  EXPECT_TRUE(IsError(Post("/detokenize", R"("tokens":)" + tokens.dump()), 400, "tokens",
                      "the limit is 2097152"));
}

TEST_F(ApiTest, RefusesABodyThatIsNotAReasonableJsonObject) {
  for (const auto& [body, part] : std::vector<std::pair<std::string, std::string>>{
           {"", "is empty"},
           {"[]", "must be a JSON object"},
           {R"({"prompt":"a",})", "not valid JSON: parse error at line 1, column 15"},
           {"{\"prompt\":\"\xFF\"}", "UTF-8"},
           {std::string("{\0}\0", 4), "UTF-16"},
           {std::string(R"({"prompt":"a"})") + '\0' + "more", "NUL"},
           {R"({"prompt":"\ud800"})", "surrogate"},
           {R"({"top_p":1e999})", "overflow"},
           {R"({"prompt":")" + Repeat("a", 100000), "missing closing quote"},
           {Repeat("[", 1000000), "nested more than 64"},
           {Repeat(R"({"a":)", 100000), "nested more than 64"},
           {"[" + Repeat("0,", 1 << 21) + "0]", "JSON values"}}) {
    const RawResponse response = Fetch(port(), "POST", kText, body);
    EXPECT_TRUE(IsError(response, 400, nullptr, part));
    EXPECT_LT(response.body.size(), 500);
  }
}

TEST_F(ApiTest, ReadsABodyWithAByteOrderMarkOrVeryManyKeys) {
  std::string keys;
  for (int i = 0; i < 300000; ++i) keys += fmt::format(R"("k{}":0,)", i);
  EXPECT_EQ(Ask("/tokenize", keys + R"("prompt":"a b")")["count"], 2);
  EXPECT_EQ(Fetch(port(), "POST", "/tokenize", "\xEF\xBB\xBF{\r\n\"prompt\":\"Hi\"}\r\n").body,
            Post("/tokenize").body);
}

TEST_F(ApiTest, APromptHasOneBosAndTokenizeAgrees) {
  const TempFolder folder;
  WriteTinyTokenizer(folder.path());
  WriteFile(folder.path() / "tokenizer_config.json", R"({"bos_token":"<s>"})");
  WriteFile(folder.path() / "chat_template.jinja",
            "{{ bos_token }}{{ messages[0].content }}{{ extra }}");
  ServedModel model = RealModel();
  model.text = Must(LoadFolder(folder.path()));
  Start(model);
  for (const std::string_view path : {kChat, kText}) {
    EXPECT_EQ(Passed(path).prompt, (std::vector<Token>{0, 1, 2}));
    EXPECT_EQ(Ask(path)["usage"]["prompt_tokens"], 3);
    EXPECT_EQ(Fetch(port(), "POST", "/tokenize", Body(path, "")).body,
              R"({"count":3,"max_model_len":256,"tokens":[0,1,2]})");
  }
  EXPECT_EQ(Passed(kChat, R"("chat_template_kwargs":{"extra":"H"})").prompt,
            (std::vector<Token>{0, 1, 2, 1}));
}

TEST_F(ApiTest, AModelsFilesAreLoadedOrRefusedByName) {
  const TempFolder folder;
  EXPECT_TRUE(FailsWith(LoadFolder(folder.path()), "has no tokenizer.json"));
  WriteFile(folder.path() / "tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(FailsWith(LoadFolder(folder.path()), "tokenizer.json: a Git LFS pointer"));
  WriteTinyTokenizer(folder.path());
  ServedModel model = RealModel();
  model.text = Must(LoadFolder(folder.path()));
  Start(model);
  EXPECT_TRUE(IsError(Post(kChat), 400, "messages", "template"));
  EXPECT_EQ(Passed(kText).prompt.size(), 3);

  const std::filesystem::path jinja = folder.path() / "chat_template.jinja";
  WriteFile(jinja, "{% include 'other' %}");
  EXPECT_TRUE(FailsWith(LoadFolder(folder.path()), "include"));
  WriteFile(jinja, std::string("{\0{\0a\0}\0}\0", 10));
  EXPECT_TRUE(FailsWith(LoadFolder(folder.path()), "chat_template.jinja: has NUL bytes"));
  std::filesystem::remove(jinja);
  std::filesystem::create_symlink("deleted-blob", jinja);
  EXPECT_TRUE(FailsWith(LoadFolder(folder.path()), "chat_template.jinja: No such file"));
}

TEST_F(ApiTest, ListsModelsAndRefusesUnknownOnesAndUnknownRoutes) {
  json list = json::parse(Fetch(port(), "GET", "/v1/models").body);
  ASSERT_EQ(list["data"].size(), 2);
  EXPECT_EQ(list["data"][1]["id"], "org/alias");
  for (const char* path : {"/v1/models/org/alias", "/v1/models/org%2Falias"}) {
    EXPECT_EQ(json::parse(Fetch(port(), "GET", path).body), list["data"][1]);
  }
  EXPECT_TRUE(IsError(Fetch(port(), "GET", "/v1/models/%FF"), 404, "model", "smol, org/alias"));
  EXPECT_TRUE(IsError(Post(kChat, R"("model":"gpt")"), 404, "model", R"("gpt" does not exist)"));
  EXPECT_TRUE(IsError(Post("/v1/embeddings"), 404, nullptr, "POST /v1/embeddings"));
  EXPECT_TRUE(IsError(Fetch(port(), "GET", kChat), 405, nullptr, "takes POST"));
  EXPECT_TRUE(IsError(Post("/v1/models"), 405, nullptr, "takes GET"));
}

TEST_F(ApiTest, AFullTextQueueIsA429) {
  Start(RealModel(), {.ready = {}, .max_pending_requests = 0});
  const RawResponse response = Post(kChat);
  EXPECT_TRUE(IsError(response, 429, nullptr, "try again"));
  EXPECT_TRUE(response.headers.contains("retry-after"));
  EXPECT_EQ(Fetch(port(), "GET", "/healthz").status, 200);
}

TEST_F(ApiTest, HealthFailsWhenOnlyARestartCanHelp) {
  Start(RealModel(), {.ready = {}, .alive = [] { return Unavailable("no engine"); }});
  EXPECT_TRUE(IsError(Fetch(port(), "GET", "/healthz"), 503, nullptr, "no engine"));
}

TEST_F(ApiTest, ReadinessIsTheHooksAndMetricsCanMove) {
  std::atomic<bool> draining = false;
  const auto ready = [&] { return draining ? Unavailable("draining") : OkStatus(); };
  Start(RealModel(), {.ready = ready, .serve_metrics = false});
  EXPECT_EQ(Fetch(port(), "GET", "/readyz").status, 200);
  draining = true;
  EXPECT_TRUE(IsError(Fetch(port(), "GET", "/readyz"), 503, nullptr, "draining"));
  EXPECT_EQ(Fetch(port(), "GET", "/healthz").status, 200);
  EXPECT_EQ(Fetch(port(), "GET", "/metrics").status, 404);

  MonitoringHandler handler(&metrics_, ready);
  const auto server = Must(HttpServer::Bind("127.0.0.1", 0));
  server->Serve(handler);
  EXPECT_EQ(Fetch(server->port(), "GET", "/metrics").body, metrics_.Render());
  EXPECT_EQ(Fetch(server->port(), "GET", "/v1/models").status, 404);
}

}  // namespace
}  // namespace rekindle
