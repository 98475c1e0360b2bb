// A fixture for what the API makes of a model's output, and for what it lets the model write.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "core/base/file.h"
#include "core/portable_constraint.h"
#include "frontend/grammar/grammar_constraint.h"
#include "tests/frontend/openai/api_fixture.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {

class OutputTest : public ApiTest {
 protected:
  static constexpr Token kEnd = 2;
  static constexpr std::string_view kTools =
      R"("tools":[{"function":{"name":"f"}},{"function":{"name":"g",
    "parameters":{"properties":{"a":{"type":"integer"}},"required":["a"]}}}])";

  // Serves a model with the chat template of `format`. It has the real tokenizer, with some special
  // tokens respelled as `markers`.
  void Use(const std::string& format,
           const std::vector<std::string>& markers = {"[TOOL_CALLS]", "<|python_tag|>"}) {
    static std::map<std::string, TextProcessor> texts;
    if (!texts.contains(format)) {
      TextFiles files = Must(ReadTextFiles(RealModelFolder()));
      std::string& tokenizer = files["tokenizer.json"];
      const std::vector<std::string> unused = {"<reponame>", "<file_sep>", "<filename>",
                                               "<gh_stars>", "<issue_start>"};
      for (size_t i = 0; i < markers.size(); ++i) {
        const std::string& from = unused.at(i);
        for (size_t at; (at = tokenizer.find(from)) != std::string::npos;) {
          tokenizer.replace(at, from.size(), markers[i]);
        }
      }
      files["chat_template.jinja"] =
          Must(ReadTextFile("tests/frontend/openai/templates/" + format + ".jinja"));
      texts.emplace(format, Must(LoadTextProcessor(files)));
    }
    model_.text = texts.at(format);
    model_.max_model_len = 1024;
    Start(model_);
  }

  std::vector<Token> Encode(std::string_view text) {
    return Must(model_.text.tokenizer->Encode(text, false));
  }

  static std::string Summary(const std::vector<nlohmann::json>& parts, const char* key) {
    std::string reasoning, text, calls, finish;
    for (const nlohmann::json& part : parts) {
      const nlohmann::json& choice = part.at("choices").at(0);
      const nlohmann::json& message = choice.at(key);
      reasoning += message.value("reasoning_content", "");
      EXPECT_EQ(message.value("reasoning", ""), message.value("reasoning_content", ""));
      if (!message.at("content").is_null()) text += message.at("content");
      for (const nlohmann::json& call : message.value("tool_calls", nlohmann::json::array())) {
        calls += call.at("function").at("name");
        calls += call.at("function").at("arguments");
      }
      if (!choice.at("finish_reason").is_null()) finish = choice.at("finish_reason");
    }
    return fmt::format("{}|{}|{}|{}", reasoning, text, calls, finish);
  }

  // Returns "reasoning|text|calls|finish_reason" for a model that writes `text`. The streamed and
  // the unstreamed response must agree on it.
  std::string Parsed(std::string_view text, std::string_view members = kTools) {
    std::vector<Token> tokens = Encode(text);
    tokens.push_back(kEnd);
    generator_.Play(tokens);
    std::string whole = Summary({Ask(kChat, members)}, "message");
    EXPECT_EQ(Summary(Events(Post(kChat, fmt::format(R"({},"stream":true)", members))), "delta"),
              whole);
    return whole;
  }

  // Returns whether the request's constraint, restored as an agent would restore it, lets the model
  // write `text` and then stop.
  bool Allows(std::string_view members, std::string_view text) {
    GenerateRequest request = Passed(kChat, members);
    const std::string sent = dynamic_cast<PortableConstraint&>(*request.constraint).Encode();
    EXPECT_TRUE(RestoreGrammarConstraint(sent, model_.text.vocabulary_index, request).ok());
    std::vector<Token> tokens = Encode(text);
    tokens.push_back(kEnd);
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::vector<uint32_t> mask(model_.vocab_size / 32);
      EXPECT_TRUE(request.constraint->Allow(std::span(tokens).first(i), mask).ok());
      if ((mask[tokens[i] / 32] >> (tokens[i] % 32) & 1) == 0) return false;
    }
    return true;
  }

  ServedModel model_ = RealModel();
};

}  // namespace rekindle
