#include "tests/frontend/grammar/compile.h"

#include "absl/strings/str_replace.h"
#include "core/base/file.h"
#include "frontend/conversation/output_grammar.h"
#include "frontend/grammar/prompt_words.h"
#include "frontend/grammar/token_automaton.h"
#include "frontend/openai/response_format.h"
#include "frontend/openai/tool_fields.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {

const std::shared_ptr<const VocabularyIndex>& RealIndex() {
  static const auto index = std::make_shared<const VocabularyIndex>(
      Must(Tokenizer::FromJson(Must(ReadTextFile(RealModelFolder() / "tokenizer.json")))));
  return index;
}

StatusOr<std::shared_ptr<const Grammar>> CompileRequest(std::string_view members,
                                                        const OutputSyntax& syntax,
                                                        std::optional<std::string> prompt) {
  PromptWords words([&] { return *prompt; });
  const auto mentions = [&](std::string_view name) { return !prompt || words.Mentions(name); };
  const auto json = Must(ParseJsonBody(fmt::format("{{{}}}", members)));
  Status error;
  const RequestField body(*json, error);
  ModelOutputFormat format;
  format.tools = syntax.tools;
  const ToolChoice tool_choice = openai::ReadToolChoice(body, format);
  auto grammar = BuildOutputGrammar(openai::ReadResponseFormat(body), tool_choice, body["tools"],
                                    syntax, RealIndex()->tokenizer(), mentions);
  RETURN_IF_ERROR(error);
  return grammar;
}

StatusOr<std::shared_ptr<const Grammar>> CompileSchema(std::string_view schema) {
  return CompileRequest(fmt::format(R"("json_schema":{})", schema));
}

std::string Listed(int count, std::string_view pattern) {
  std::string list;
  for (int i = 0; i < count; ++i) {
    if (i > 0) list += ",";
    list += absl::StrReplaceAll(std::string(pattern), {{"%", std::to_string(i)}});
  }
  return list;
}

bool Matches(const Grammar& grammar, std::string_view text) {
  GrammarMatcher matcher(grammar, TokenAutomaton::kMaxStepsPerReplay);
  GrammarMatcher::State state = matcher.Start();
  for (const char byte : text) state = matcher.AfterByte(state, byte);
  REKINDLE_CHECK(!matcher.exhausted());
  return matcher.MayEnd(state);
}

}  // namespace rekindle
