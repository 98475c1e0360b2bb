// Whatever a template does to a request's strings, the prompt must know which bytes came from them.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_replace.h"
#include "frontend/chat_template/chat_template.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using Json = nlohmann::ordered_json;

AuthoredText RenderWithAuthors(std::string_view source, const Json& variables,
                               std::optional<std::string_view> defaults = std::nullopt) {
  return Must(Must(ChatTemplate::Load(R"({"eos_token": "</s>"})", source, std::nullopt, defaults))
                  .Render(variables));
}

// Returns the prompt with the client's text in «» and the assistant's text in ‹›.
std::string Marked(const AuthoredText& prompt) {
  std::string marked;
  prompt.ForEachRun(prompt.text(), [&](std::string_view run, Author author) {
    if (author == Author::kClient) marked += fmt::format("«{}»", run);
    if (author == Author::kAssistant) marked += fmt::format("‹{}›", run);
    if (author == Author::kTemplate) marked += run;
  });
  return marked;
}

TEST(ChatTemplateAuthors, FollowEachOperation) {
  const Json variables = Json::parse(R"({
    "messages": [{"role": "user", "content": "c", "name": "n"}, {"role": "pirate"},
                 {"role": "assistant", "content": "a", "reasoning": "r", "name": "n",
                  "tool_calls": [{"id": "i", "function": {"arguments": {"k": "v"}}}]}],
    "x": "a<b", "lines": " p\nq ", "object": {"k": ["v\"", 1]}})");
  for (const auto& [expression, marked] : std::vector<std::pair<std::string, std::string>>{
           {"'<|' + messages[0].role | upper + '|>' + messages[0].content + eos_token",
            "<|USER|>«c»</s>"},
           {"messages[0].name ~ '.' ~ messages[1].role", "«n».«pirate»"},
           {"messages[2].content ~ '.' ~ messages[2].reasoning_content ~ messages[2].name",
            "‹a›.‹r›«n»"},
           {"messages[2].tool_calls[0].function.arguments", "{'«k»': '«v»'}"},
           {"object | tojson", R"({"«k»": ["«v\"»", 1]})"},
           {"[1, 2] | tojson(separators=[x, x], indent=x)", "[\n«a<b»1«a<b»\n«a<b»2\n]"},
           {"('(' + lines + ')')[1:-1] | trim", "«p\nq»"},
           {"('(' + x + ')')[::-1]", ")«b<a»("},
           {"('(' + x + ')').split('<') | join('-')", "(«a»-«b»)"},
           {"x | replace('<', '>')", "«a»>«b»"},
           {"'(.)'.replace('.', x)", "(«a<b»)"},
           {"x.join('()')", "(«a<b»)"},
           {"(x + '.') * 2", "«a<b».«a<b»."},
           {"(x + ' c') | title", "«A<B» C"},
           {"lines | indent(2)", "« p»\n  «q »"},
           {"'<' | safe + x", "<«a&lt;b»"},
           {"x | list | first", "«a»"},
           {"object | first", "«k»"},
           {"strftime_now(x)", "«a<b»"},
       }) {
    EXPECT_EQ(Marked(RenderWithAuthors("{{ " + expression + " }}", variables)), marked)
        << expression;
  }
  EXPECT_EQ(
      Marked(RenderWithAuthors("{% macro m(t) %}({{ t }}){% endmacro %}{% set s %}[{{ m(x) }}]"
                               "{% endset %}{% filter upper %}{{ s }}z{% endfilter %}",
                               variables)),
      "[(«A<B»)]Z");
}

TEST(ChatTemplateAuthors, DefaultVariablesAreTheTemplatesAndARequestOverridesThem) {
  const auto marked = [](std::string_view members) {
    const Json variables = Json::parse(fmt::format(R"({{"messages": [{{}}]{}}})", members));
    return Marked(RenderWithAuthors("{{ day }}{{ eos_token }}", variables, R"({"day": "Monday"})"));
  };
  EXPECT_EQ(marked(""), "Monday</s>");
  EXPECT_EQ(marked(R"(, "day": null)"), "Monday</s>");
  EXPECT_EQ(marked(R"(, "day": "Friday")"), "«Friday»</s>");
  EXPECT_EQ(marked(R"(, "eos_token": "</s>")"), "Monday«</s>»");
}

// Returns a random expression whose value is a string. In the patterns, each @ stands for a smaller
// expression.
std::string RandomExpression(std::mt19937& random, int depth) {
  static constexpr std::string_view kLeaves[] = {"one", "two", "' a,b'", "'c\\n'", "eos_token"};
  static constexpr std::string_view kForms[] = {"(@ + @)",
                                                "(@ ~ @ ~ @)",
                                                "(@ | trim)",
                                                "@.strip('a x')",
                                                "@[1:]",
                                                "@[:-2]",
                                                "@[::-1]",
                                                "@[::2]",
                                                "(@ | upper)",
                                                "(@ | title)",
                                                "(@ * 2)",
                                                "@.replace(',', @)",
                                                "@.replace('y', @, 1)",
                                                "@.join(@.split(','))",
                                                "@.rsplit('z', 1)[-1]",
                                                "(@.splitlines() | join(@))",
                                                "(@ | list | sort | join)",
                                                "(@ | indent(@))",
                                                "([@, {@: @}] | tojson)",
                                                "([@, @] | string)",
                                                "(@ | safe + @)",
                                                "(@ | unique | join)"};
  if (depth == 0) return std::string(kLeaves[random() % std::size(kLeaves)]);
  std::string expression;
  for (const char byte : kForms[random() % std::size(kForms)]) {
    expression += byte == '@' ? RandomExpression(random, depth - 1) : std::string(1, byte);
  }
  return expression;
}

// The client and the template use different letters, so each byte shows who must have written it.
TEST(ChatTemplateAuthors, SurviveRandomExpressions) {
  const Json variables = Json::parse(R"({"messages": [{}], "one": "xyéz", "two": "Zzy"})");
  const auto is_clients = [](char byte) {
    return static_cast<unsigned char>(byte) >= 0x80 || std::string_view("xyzXYZ").find(byte) < 6;
  };
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    const std::string source = absl::StrReplaceAll("{% set s = @ %}{{ s + s }}{{ s + one }}",
                                                   {{"@", RandomExpression(random, 1 + i % 4)}});
    const AuthoredText prompt = RenderWithAuthors(source, variables);
    for (const char& byte : prompt.text()) {
      ASSERT_EQ(prompt.LeastTrustedAuthor({&byte, 1}),
                is_clients(byte) ? Author::kClient : Author::kTemplate)
          << source << " gives " << Marked(prompt);
    }
  }
}

}  // namespace
}  // namespace rekindle
