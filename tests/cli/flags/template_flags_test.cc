#include "cli/flags/template_flags.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "frontend/conversation/served_model.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Returns the prompt for one message, on a model whose own template cannot be loaded.
std::string PromptWith(const TemplateSettings& settings) {
  TextFiles files = Must(ReadTemplateOverrides(settings));
  files.merge(TextFiles{
      {"tokenizer.json", Must(ReadTextFiles(RealModelFolder())).at("tokenizer.json")},
      {"tokenizer_config.json", R"({"eos_token": "!", "chat_template": "{% include 'x' %}"})"}});
  const auto chat = nlohmann::ordered_json::parse(R"({"messages": [{"content": "Hi"}]})");
  return Must(Must(LoadTextProcessor(files)).chat_template.Render(chat)).text();
}

TEST(TemplateFlagsTest, ChangeNothingUnlessGiven) {
  EXPECT_TRUE(Must(ReadTemplateOverrides({})).empty());
}

TEST(TemplateFlagsTest, TakeAFileAsWindowsSavesItOrTheTemplateItself) {
  const TempFolder folder;
  const std::string path = folder.path() / "my template.jinja";
  WriteFile(path, "\xEF\xBB\xBF{{ day }}\r\n{{ messages[0].content + eos_token }}\r\n");
  EXPECT_EQ(PromptWith({path, R"({"day": "Monday"})"}), "Monday\nHi!");
  EXPECT_EQ(PromptWith({"{{ messages[0].content }}?", std::nullopt}), "Hi?");
}

TEST(TemplateFlagsTest, NameWhatIsWrongWithATemplate) {
  const TempFolder folder;
  const std::string path = folder.path() / "t.jinja";
  EXPECT_TRUE(FailsWith(ReadTemplateOverrides({path, std::nullopt}), "t.jinja: No such file"));
  for (const auto& [bytes, message] : std::vector<std::pair<std::string, std::string>>{
           {"", "not a chat template"},
           {R"({"chat_template": "{{ messages }}"})", "this is JSON"},
           {"\n{{ messages | wordwrap }}", "line 2: the filter 'wordwrap'"},
           {std::string("\xFF\xFE{\0{\0", 6), "has NUL bytes, as UTF-16 does"}}) {
    WriteFile(path, bytes);
    EXPECT_TRUE(FailsWith(ReadTemplateOverrides({path, std::nullopt}),
                          fmt::format("--chat-template: {}: {}", path, message)));
  }
}

TEST(TemplateFlagsTest, NameWhatIsWrongWithTheDefaults) {
  for (const auto& [json, message] : std::vector<std::pair<std::string, std::string>>{
           {"{'a': 1}", "parse error at line 1, column 2"},
           {"[]", "expected a JSON object"},
           {R"({"messages": []})", "messages cannot have a default"},
           {R"({"a": )" + std::string(5000, '[') + std::string(5000, ']') + "}", "nested"}}) {
    const auto files = ReadTemplateOverrides({std::nullopt, json});
    EXPECT_TRUE(FailsWith(files, "--default-chat-template-kwargs: "));
    EXPECT_TRUE(FailsWith(files, message));
  }
}

}  // namespace
}  // namespace rekindle
