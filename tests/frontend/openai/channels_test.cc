// Tests chats with the models that keep their reasoning in a channel: gpt-oss and Gemma 4.
#include <gmock/gmock.h>

#include <algorithm>
#include <string>

#include "tests/frontend/openai/output_fixture.h"

namespace rekindle {
namespace {

class ChannelsTest : public OutputTest {
 protected:
  static constexpr std::string_view kPlain = R"("n":1)";
  static constexpr std::string_view kJson = R"("response_format":{"type":"json_object"})";
  static constexpr std::string_view kThinking =
      R"("chat_template_kwargs":{"enable_thinking":true})";

  void UseHarmony() {
    Use("harmony", {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"});
  }
  void UseGemma() {
    Use("gemma4", {"<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|image|>"});
  }

  const std::string analysis_ = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  const std::string final_ = "<|channel|>final<|message|>";
};

TEST_F(ChannelsTest, HarmonysChannelsBecomeReasoningAndContent) {
  UseHarmony();
  EXPECT_EQ(Parsed(analysis_ + final_ + "Yes.", kPlain), "Hm.|Yes.||stop");
  EXPECT_EQ(Parsed(analysis_ + final_ + "Yes.", R"("skip_special_tokens":false)"),
            "Hm.|Yes.||stop");
  EXPECT_EQ(Parsed(analysis_ + final_ + "Yes.", R"("max_tokens":2)"), "|||length");
  const std::string call = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}";
  EXPECT_EQ(Parsed(analysis_ + call, kPlain), "Hm.|<|start|>assistant" + call + "||stop");
}

TEST_F(ChannelsTest, JsonIsEnforcedInHarmonysFinalChannel) {
  UseHarmony();
  EXPECT_TRUE(Allows(kJson, analysis_ + final_ + "{}"));
  EXPECT_TRUE(Allows(kJson, "<|channel|>final <|constrain|>json<|message|>{}"));
  EXPECT_FALSE(Allows(kJson, "{}"));
  EXPECT_FALSE(Allows(kJson, analysis_ + final_ + "Yes."));
  EXPECT_FALSE(Allows(kJson, analysis_));
  const std::string spelled = R"({"a":"<|end|><|start|>"})";
  EXPECT_EQ(Parsed(analysis_ + final_ + spelled, kJson), "Hm.|" + spelled + "||stop");
}

TEST_F(ChannelsTest, GemmasThoughtsBecomeReasoning) {
  UseGemma();
  const std::string thought = "<|channel>thought\nHm.\n<channel|>";
  EXPECT_EQ(Parsed(thought + "Yes.", kThinking), "Hm.|Yes.||stop");
  EXPECT_EQ(Parsed("Yes.", kThinking), "|Yes.||stop");
  EXPECT_EQ(Parsed("Yes.", kPlain), "|Yes.||stop");
  EXPECT_EQ(Parsed("Hm.<channel|>Yes.",
                   R"("chat_template_kwargs":{"enable_thinking":true,"has_begun":true})"),
            "Hm.|Yes.||stop");
  EXPECT_TRUE(Allows(fmt::format("{},{}", kJson, kThinking), thought + "{}"));
  EXPECT_FALSE(Allows(fmt::format("{},{}", kJson, kThinking), thought + "Yes."));
  EXPECT_FALSE(Allows(kJson, thought + "{}"));
}

TEST_F(ChannelsTest, ToolsAreRefusedByName) {
  UseHarmony();
  EXPECT_THAT(Post(kChat, kTools).body, testing::HasSubstr("needs a model with tools"));
  UseGemma();
  EXPECT_THAT(Post(kChat, kTools).body, testing::HasSubstr("needs a model with tools"));
}

TEST_F(ChannelsTest, MediaAreRefusedByNameAndTheirPlaceholderIsText) {
  UseGemma();
  const auto message = [](std::string_view fields) {
    return fmt::format(R"("messages":[{{"role":"user",{}}}])", fields);
  };
  for (const char* type : {"image_url", "input_audio", "video_url", "file"}) {
    const RawResponse response =
        Post(kChat, message(fmt::format(R"("content":[{{"type":"{}"}}])", type)));
    EXPECT_EQ(response.status, 400);
    EXPECT_THAT(response.body, testing::HasSubstr(fmt::format(R"({}\", but only text)", type)));
  }
  EXPECT_THAT(Post(kChat, message(R"("content":"","images":["AA=="])")).body,
              testing::HasSubstr("messages[0].images"));

  const Tokenizer& tokenizer = *model_.text.tokenizer;
  const std::vector<Token> prompt = Passed(kChat, message(R"("content":"<|image|>")")).prompt;
  EXPECT_EQ(std::ranges::count(prompt, tokenizer.Find("<|image|>").value()), 0);
  EXPECT_THAT(tokenizer.Decode(prompt, /*skip_special=*/true), testing::HasSubstr("<|image|>"));
}

}  // namespace
}  // namespace rekindle
