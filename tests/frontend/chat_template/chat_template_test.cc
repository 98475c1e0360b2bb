#include "frontend/chat_template/chat_template.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "core/base/file.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using Json = nlohmann::ordered_json;

Json Chat(const std::string& content = "Hi", size_t turns = 1) {
  const Json message = {{"role", "user"}, {"content", content}};
  return {{"messages", Json::array_t(turns, message)}};
}

StatusOr<ChatTemplate> LoadSource(std::string_view source) {
  return ChatTemplate::Load(std::nullopt, source);
}

StatusOr<std::string> Render(std::string_view source, const Json& variables = Chat()) {
  ASSIGN_OR_RETURN(const AuthoredText prompt, Must(LoadSource(source)).Render(variables));
  return prompt.text();
}

std::string Repeat(std::string_view text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

struct Case {
  std::string source;
  std::string_view message;
};

TEST(ChatTemplateLoad, NamesWhatIsLackingEvenInABranchThatNeverRuns) {
  for (const Case& lacking : std::vector<Case>{
           {"{{ x | wordwrap }}", "filter 'wordwrap'"},
           {"{{ x | map('urlize') }}", "filter 'urlize'"},
           {"{{ x | map('int', base=2) }}", "argument 'base' of 'int'"},
           {"{{ x | map(y) }}", "computed name of a filter"},
           {"{{ x is escaped }}", "test 'escaped'"},
           {"{{ x | selectattr('a', 'upper') }}", "test 'upper'"},
           {"{{ x.zfill(3) }}", "method 'zfill'"},
           {"{{ x.find('a', 3) }}", "'find' with 2 arguments"},
           {"{{ lipsum() }}", "function 'lipsum'"},
           {"{{ x[0]() }}", "calling the result"},
           {"{{ dict(**x) }}", "unpacking"},
           {"{{ '%s' % x }}", "formatting"},
           {"{{ 0x10 }}", "'0x'"},
           {"{{ 99999999999999999999 }}", "too large"},
           {R"({{ '\N{DASH}' }})", R"(escape '\N')"},
           {"{% include 'other' %}", "statement 'include'"},
           {"{% for x in y recursive %}{% endfor %}", "'recursive'"},
           {"{% macro m() %}{{ varargs }}{% endmacro %}", "'varargs'"},
       }) {
    const auto loaded = LoadSource("{% if false %}\n" + lacking.source + "\n{% endif %}");
    EXPECT_TRUE(FailsWith(loaded, lacking.message));
    EXPECT_TRUE(FailsWith(loaded, "chat_template.jinja: line 2: "));
    EXPECT_EQ(loaded.status().code(), absl::StatusCode::kUnimplemented) << lacking.source;
  }
}

TEST(ChatTemplateLoad, NamesBadSyntax) {
  for (const Case& bad : std::vector<Case>{
           {"\n{% if x %}", "line 2: expected 'endif' before the end"},
           {"{% for x in y %}\n\n{% endif %}", "line 3: unexpected 'endif'"},
           {"{{ x", "expected '}}'"},
           {"{{ x y }}", "expected '}}', got 'y'"},
           {"{{ 1 + }}", "expected an expression"},
           {"{{ x ? y }}", "unexpected character '?'"},
           {"{{ 'a\n\n }}", "line 1: a string is not closed"},
           {"{# a", "comment is not closed"},
           {R"({{ '\ud800' }})", "escape"},
           {R"({{ '\xZZ' }})", "escape"},
           {"{{ x | replace('a') }}", "needs the argument 'new'"},
           {"{% break %}", "within a loop"},
           {"caf\xE9", "not valid UTF-8"},
           {"{{" + Repeat("(", 10'000) + "}}", "nested"},
           {"{{" + Repeat("- ", 10'000) + "1 }}", "nested"},
           {Repeat("{% if x %}", 10'000), "nested"},
       }) {
    const auto loaded = LoadSource(bad.source);
    EXPECT_TRUE(FailsWith(loaded, bad.message));
    EXPECT_EQ(loaded.status().code(), absl::StatusCode::kInvalidArgument) << bad.message;
  }
}

TEST(ChatTemplateLoad, NamesTheMalformedFileAndField) {
  for (const Case& bad : std::vector<Case>{
           {R"({"chat_template": "a)", "tokenizer_config.json: "},
           {"[]", "tokenizer_config.json: expected a JSON object"},
           {R"({"eos_token": 2})", "tokenizer_config.json: eos_token"},
           {R"({"chat_template": 1})", "chat_template must be"},
           {R"({"chat_template": ["a"]})", "each entry needs"},
           {R"({"chat_template": [{"name": "rag", "template": ""}]})", "no entry named 'default'"},
           {R"({"chat_template": "{{"})", "tokenizer_config.json: chat_template: line 1"},
       }) {
    EXPECT_TRUE(FailsWith(ChatTemplate::Load(bad.source), bad.message));
  }
  EXPECT_TRUE(FailsWith(ChatTemplate::Load("{}", std::nullopt, "{"), "special_tokens_map.json"));
}

TEST(ChatTemplateLoad, AModelWithoutATemplateLoadsButCannotChat) {
  const ChatTemplate loaded = Must(ChatTemplate::Load(R"({"chat_template": null})"));
  EXPECT_FALSE(loaded.has_template());
  EXPECT_EQ(loaded.SpecialToken("eos_token"), std::nullopt);
  EXPECT_TRUE(FailsWith(loaded.Render(Chat()), "no chat template"));
}

TEST(ChatTemplateLoad, TheJinjaFileOverridesTheConfig) {
  const ChatTemplate loaded = Must(ChatTemplate::Load(
      R"({"chat_template": "{{", "bos_token": {"content": "<s>"}, "add_bos_token": true})",
      "{{ bos_token }}file"));
  EXPECT_EQ(Must(loaded.Render(Chat())).text(), "<s>file");
}

TEST(ChatTemplateLoad, TheTokenMapCountsOnlyBesideAnOlderConfig) {
  const auto eos = [](std::string_view config) {
    return Must(ChatTemplate::Load(config, std::nullopt, R"({"eos_token": "map"})"))
        .SpecialToken("eos_token");
  };
  EXPECT_EQ(eos(R"({"eos_token": "config"})"), "map");
  EXPECT_EQ(eos(R"({"eos_token": "config", "added_tokens_decoder": {}})"), "config");
}

TEST(ChatTemplateLoad, ToolsSelectTheTemplateForThem) {
  const ChatTemplate loaded = Must(ChatTemplate::Load(R"({"chat_template": [
      {"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]})"));
  Json variables = Chat();
  EXPECT_EQ(Must(loaded.Render(variables)).text(), "plain");
  variables["tools"] = Json::array();
  EXPECT_EQ(Must(loaded.Render(variables)).text(), "tools");
}

TEST(ChatTemplateLoad, ByteOrderMarksAndLineEndsChangeNothing) {
  const ChatTemplate loaded = Must(
      ChatTemplate::Load("\xEF\xBB\xBF{\r\n\"eos_token\": \"!\"}\r\n",
                         "\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}\r{{ eos_token }}\r\n"));
  EXPECT_EQ(Must(loaded.Render(Chat())).text(), "a\n!");
}

TEST(ChatTemplateLoad, ADamagedTemplateGivesAnErrorOrAPrompt) {
  const std::string source = Must(ReadFile("tests/frontend/chat_template/assistant.jinja"));
  std::mt19937 random(1);
  int rendered = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string damaged = source;
    damaged.replace(random() % source.size(), random() % 8, source, random() % source.size(),
                    i % 8);
    const auto loaded = LoadSource(damaged);
    const StatusOr<AuthoredText> prompt = loaded.ok() ? loaded->Render(Chat()) : loaded.status();
    if (prompt.ok()) {
      ++rendered;
    } else {
      EXPECT_TRUE(FailsWith(prompt, "line "));
    }
  }
  EXPECT_GT(rendered, 0);
}

TEST(ChatTemplateRender, AnErrorNamesItsLineAndCause) {
  EXPECT_TRUE(FailsWith(Render("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}"),
                        "chat template: line 2: 'a' is undefined"));
  EXPECT_TRUE(FailsWith(Render("{{ 'a' + messages }}"), "cannot add string and list"));
  EXPECT_TRUE(FailsWith(Render("{{ 2 ** 63 }}"), "more than 64 bits"));
}

TEST(ChatTemplateRender, RefusesMalformedVariables) {
  for (const char* json :
       {"1", "{}", R"({"messages": []})", R"({"messages": "a"})", R"({"messages": ["a"]})"}) {
    EXPECT_TRUE(FailsWith(Render("", Json::parse(json)), "messages")) << json;
  }
  EXPECT_TRUE(FailsWith(Render("", Chat("caf\xE9")), "messages: a string is not valid UTF-8"));
  Json deep = Chat();
  deep["extra"] = Json::parse(Repeat("[", 2000) + Repeat("]", 2000));
  EXPECT_TRUE(FailsWith(Render("", deep), "extra: nested"));
}

TEST(ChatTemplateRender, WritesTheLocalDate) {
  const auto today = [] {
    return absl::FormatTime("%d %b %Y", absl::Now(), absl::LocalTimeZone());
  };
  const std::string before = today();
  const std::string date = Must(Render("{{ strftime_now('%d %b %Y') }}"));
  EXPECT_TRUE(date == before || date == today()) << date;
}

TEST(ChatTemplateRender, StopsAtItsLimits) {
  const auto repeatedly = [](std::string_view start, std::string_view next, int count) {
    return fmt::format(
        "{{% set n = namespace(x={}) %}}{{% for i in range({}) %}}{{% set n.x = {} %}}"
        "{{% endfor %}}{{{{ n.x == n.x }}}}",
        start, count, next);
  };
  for (const Case& endless : std::vector<Case>{
           {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested"},
           {"{{ 1" + Repeat(" + 1", 10'000) + " }}", "nested"},
           {repeatedly("[]", "[n.x]", 5000), "nested"},
           {repeatedly("[]", "[n.x, n.x]", 60), "steps"},
           {repeatedly("'a' * 9999", "n.x if 'b' not in n.x", 100'000), "steps"},
           {repeatedly("'a'", "n.x + n.x", 60), "longer than 64 MiB"},
           {repeatedly("[1]", "n.x + n.x", 60), "memory"},
           {"{{ ('a' * 9999) * 10 ** 15 }}", "longer than 64 MiB"},
           {"{{ ('a' * 9999).replace('a', 'b' * 9999) }}", "longer than 64 MiB"},
           {"{{ (['a'] * 9999) | tojson(indent=9999) }}", "longer than 64 MiB"},
           {"{% set a = 'a' * 9999 %}{% for i in a %}{{ a }}{% endfor %}", "longer than 64 MiB"},
       }) {
    EXPECT_TRUE(FailsWith(Render(endless.source), endless.message));
  }
}

// If each turn copied the text gathered so far, this would take a hundred times the memory limit.
TEST(ChatTemplateRender, GathersALongConversationInLinearSpace) {
  const std::string content(200, 'a');
  const std::string prompt = Must(Render(
      "{% set n = namespace(text='', seen=[]) %}{% for m in messages %}"
      "{% set n.text = n.text + (m.role + ':') + m.content %}{% set n.seen = n.seen + [m] %}"
      "{% set earlier = messages[:loop.index0] %}{% endfor %}{{ n.text }}{{ n.seen | length }}",
      Chat(content, 20'000)));
  EXPECT_TRUE(prompt == Repeat("user:" + content, 20'000) + "20000");
}

TEST(ChatTemplateRender, ThreadsShareOneTemplate) {
  const ChatTemplate loaded = Must(LoadSource("{{ '<' + messages[0].content + '>' }}"));
  std::vector<std::jthread> threads;
  for (const std::string content : {"a", "b", "c"}) {
    threads.emplace_back([&loaded, content] {
      for (int i = 0; i < 1000; ++i)
        EXPECT_EQ(Must(loaded.Render(Chat(content))).text(), "<" + content + ">");
    });
  }
}

}  // namespace
}  // namespace rekindle
