#include "tools/load/completion_stream.h"

#include <gmock/gmock.h>

#include "net/client/url.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using absl::Seconds;

// Piece i arrives at i seconds, a byte at a time.
StatusOr<CompletionResult> Read(const std::vector<std::string>& pieces, int http_status = 200) {
  CompletionStream stream;
  for (size_t i = 0; i < pieces.size(); ++i) {
    for (const char& byte : pieces[i]) stream.Add(http_status, {&byte, 1}, Seconds(i));
  }
  return std::move(stream).Finish(http_status);
}

std::string Delta(const std::string& fields) {
  return R"(data: {"usage": null, "choices": [{"delta": {)" + fields + "}}]}\n\n";
}

const std::string kRole = Delta(R"("role": "assistant", "content": "")");
const std::string kWord = Delta(R"("content": "é ")");
const std::string kEmpty = Delta(R"("content": "")");
const std::string kFinish = R"(data: {"choices": [{"delta": {}, "finish_reason": "length"}]})"
                            "\n\n";
const std::string kUsage =
    R"(data: {"choices": [{"delta": {}}], "usage": {"prompt_tokens": 9, "completion_tokens": 5,)"
    R"("prompt_tokens_details": {"cached_tokens": 4}}})"
    "\n\n";

TEST(CompletionStream, AnAbortedAnswerHasFailed) {
  const std::string abort = R"(data: {"choices": [{"delta": {}, "finish_reason": "abort"}]})";
  EXPECT_TRUE(FailsWith(Read({kWord, abort}), "ended with abort"));
}

TEST(CompletionStream, TimesTokensAndNotTheChunksAroundThem) {
  const CompletionResult answer = Must(Read(
      {kRole, kEmpty, kWord, ": ping\n\n", kWord, kEmpty, kFinish, kUsage, "data: [DONE]\n\n"}));
  EXPECT_EQ(answer.first_token, Seconds(2));
  EXPECT_EQ(answer.last_token, Seconds(5));
  EXPECT_THAT(answer.gaps_s, testing::ElementsAre(2, 1));
  EXPECT_EQ(answer.text, "é é ");
  EXPECT_EQ(answer.output_tokens, 5);
  EXPECT_EQ(answer.input_tokens, 9);
  EXPECT_EQ(answer.cached_tokens, 4);
}

TEST(CompletionStream, ReadsOtherServersDialects) {
  const CompletionResult answer = Must(
      Read({Delta(R"("content": null, "reasoning_content": "hm")"),
            "id: 1\r\ndata:{\"choices\":\r\ndata:[{\"text\":\"a\"}]}\r\n\r\n", "data: [DONE]"}));
  EXPECT_EQ(answer.first_token, Seconds(0));
  EXPECT_EQ(answer.last_token, Seconds(1));
  EXPECT_EQ(answer.output_tokens, 2);
  EXPECT_EQ(answer.cached_tokens, std::nullopt);
}

TEST(CompletionStream, AnAnswerOfSpecialTokensIsTimedByItsChunks) {
  const CompletionResult answer = Must(Read({kRole, kEmpty, kEmpty, kFinish, kUsage}));
  EXPECT_EQ(answer.first_token, Seconds(1));
  EXPECT_EQ(answer.last_token, Seconds(3));
}

TEST(CompletionStream, OnlyAWholeAnswerSucceeds) {
  EXPECT_TRUE(FailsWith(Read({kWord}), "ended before the answer did"));
  EXPECT_TRUE(FailsWith(Read({kRole, kFinish}), "no tokens"));
  EXPECT_TRUE(FailsWith(Read({R"({"choices": []})"}), "not a stream"));
  EXPECT_TRUE(FailsWith(Read({kWord, "data: {\n\n", kFinish}), "not JSON"));
  EXPECT_TRUE(FailsWith(Read({kWord, "event: error\ndata: gone\n\n", kFinish}), "stream: gone"));
  EXPECT_TRUE(FailsWith(Read({kWord, R"(data: {"error": {"message": "oom"}})"}), "stream: oom"));
  EXPECT_TRUE(FailsWith(Read({R"({"detail": "busy"})"}, 429), "HTTP 429: busy"));
  EXPECT_TRUE(FailsWith(Read({"Bad Gateway\n"}, 502), "HTTP 502: Bad Gateway"));
  EXPECT_TRUE(
      FailsWith(Read({R"(data: {"choices": [7], "usage": {"prompt_tokens": "x"}})"}), "ended"));
}

TEST(HttpUrl, ReadsWhatPeopleType) {
  const auto parts = [](const char* text) {
    const HttpUrl url = Must(ParseHttpUrl(text));
    return fmt::format("{} {} {} {}", url.is_tls, url.host, url.port, url.path);
  };
  EXPECT_EQ(parts("localhost:8000"), "false localhost 8000 ");
  EXPECT_EQ(parts("HTTPS://llm.example/team/v1/"), "true llm.example 443 /team/v1");
  EXPECT_EQ(parts("http://[::1]:81/"), "false ::1 81 ");
  EXPECT_EQ(parts("http://[::1]"), "false ::1 80 ");
  for (const char* text : {"", "ftp://a", "a:0", "a:b", "http://u:p@a", "a/?b", "a/b\r\nc: d"}) {
    EXPECT_TRUE(FailsWith(ParseHttpUrl(text), "the URL")) << text;
  }
}

}  // namespace
}  // namespace rekindle
