// Compares with what scripts/goldens/chat_template.py recorded from transformers.
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "core/base/file.h"
#include "frontend/chat_template/chat_template.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using Json = nlohmann::ordered_json;

StatusOr<ChatTemplate> Load(const Json& line) {
  if (line.contains("config")) return ChatTemplate::Load(line["config"].dump());
  return ChatTemplate::Load(Must(ReadFile(RealModelFolder() / "tokenizer_config.json")),
                            std::nullopt,
                            Must(ReadFile(RealModelFolder() / "special_tokens_map.json")));
}

void ExpectOutcome(const StatusOr<AuthoredText>& prompt, const Json& wanted) {
  if (wanted.contains("error")) {
    EXPECT_TRUE(FailsWith(prompt, wanted["error"].get<std::string>()));
    EXPECT_EQ(prompt.status().code(), absl::StatusCode::kInvalidArgument);
    return;
  }
  ASSERT_TRUE(IsOk(prompt));
  EXPECT_EQ(prompt->text(), wanted["prompt"].get<std::string>());
}

// Each line of the file holds an input, a template, or what the most recent template gave for an
// input.
void CompareWith(const std::filesystem::path& path) {
  std::map<std::string, Json> inputs;
  std::string name;
  StatusOr<ChatTemplate> loaded;
  int compared = 0;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    const Json line = Json::parse(text);
    if (line.contains("variables")) {
      inputs[line["input"]] = line["variables"];
    } else if (line.contains("name")) {
      name = line["name"];
      loaded = Load(line);
      EXPECT_TRUE(IsOk(loaded)) << name;
    } else if (loaded.ok()) {
      SCOPED_TRACE(name + " with " + line["input"].dump());
      ExpectOutcome(loaded->Render(inputs.at(line["input"])), line);
      ++compared;
    }
  }
  EXPECT_GT(compared, 0) << path;
}

TEST(ChatTemplateGoldens, EqualTransformers) {
  int files = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator("tests/frontend/chat_template/goldens")) {
    if (entry.path().extension() != ".jsonl") continue;
    CompareWith(entry.path());
    ++files;
  }
  EXPECT_GE(files, 2);
}

}  // namespace
}  // namespace rekindle
