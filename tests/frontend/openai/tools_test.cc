#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>

#include "tests/frontend/openai/output_fixture.h"

namespace rekindle {
namespace {

using nlohmann::json;
using testing::HasSubstr;

constexpr std::string_view kStrictTool = R"("tools":[{"function":{"name":"g","strict":true,
    "parameters":{"properties":{"a":{"type":"integer"}},"required":["a"]}}}])";

class ToolsTest : public OutputTest {
 protected:
  static std::string Format(std::string_view schema) {
    return fmt::format(
        R"("response_format":{{"type":"json_schema","json_schema":{{"schema":{}}}}})", schema);
  }
};

TEST_F(ToolsTest, ReadsHermesCalls) {
  Use("hermes");
  const std::string first = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
  const std::string second =
      R"(<tool_call>{"arguments": {"a": "}\\\"</tool_call>晴"}, "name": "g"}</tool_call>)";
  EXPECT_EQ(Parsed(first), "||f{}|tool_calls");
  EXPECT_EQ(Parsed("Wait.\n" + first + "\n" + second),
            R"(|Wait.|f{}g{"a":"}\\\"</tool_call>晴"}|tool_calls)");
  EXPECT_EQ(Parsed(first + second, fmt::format(R"({},"parallel_tool_calls":false)", kTools)),
            "||f{}|tool_calls");
  EXPECT_EQ(Parsed(first, fmt::format(R"({},"tool_choice":"none")", kTools)),
            "|" + first + "||stop");
  for (const std::string text :
       {" a < b <tool ", "Use <tool_call> tags", "<tool_call>{\"name\": 1}x", "<tool_call>{oops}",
        "So\n<tool_call>\n{\"name\": \"f"}) {
    EXPECT_EQ(Parsed(text), "|" + text + "||stop");
  }
}

TEST_F(ToolsTest, ReadsHermesCallsThatLackTheirTags) {
  Use("hermes");
  const std::string f = R"({"name": "f", "arguments": {}})";
  const std::string g = "{\n  \"arguments\": {\"a\": \"```\"},\n  \"name\": \"g\"\n}";
  const auto fenced = [](const std::string& json) { return "```json\n" + json + "\n```"; };
  for (const std::string& text : {f, "\n" + fenced(f) + "\n", "```\n" + f + "```"}) {
    EXPECT_EQ(Parsed(text), "||f{}|tool_calls") << text;
  }
  for (const std::string& text :
       {f + "\n" + g, fenced(f + "\n" + g), fenced("[" + f + ", " + g + "]"),
        fenced(f) + "\n\n" + fenced(g)}) {
    EXPECT_EQ(Parsed(text), R"(||f{}g{"a":"```"}|tool_calls)") << text;
  }
  EXPECT_EQ(Parsed("<think>So.</think>" + fenced(f) + "\n```sh\nls\n```"),
            "So.|```sh\nls\n```|f{}|tool_calls");
  for (const std::string& text :
       {fenced(R"({"name": "Ada", "arguments": {}})"), fenced(R"({"a": 1})"),
        fenced(R"({"name": "f", "description": "A tool.", "parameters": {}})"),
        "A call looks like this:\n" + fenced(f), std::string("```json\n{\"name\": \"f\", \"arg"),
        std::string("[a link](to)"), std::string("``")}) {
    EXPECT_EQ(Parsed(text), "|" + text + "||stop");
  }
}

TEST_F(ToolsTest, AConstrainedAnswerHasNoCallsWithoutTags) {
  Use("hermes");
  const std::string call = R"({"name": "g", "arguments": {"a": "no integer"}})";
  EXPECT_EQ(Parsed(call, kStrictTool), "|" + call + "||stop");
  EXPECT_EQ(Parsed(call, fmt::format(R"({},"response_format":{{"type":"json_object"}})", kTools)),
            "|" + call + "||stop");
}

TEST_F(ToolsTest, ReadsLlamaCalls) {
  Use("llama3");
  const std::string call = R"({"name": "g", "parameters": {"a": 1}})";
  for (const std::string& text : {call, "<|python_tag|>" + call}) {
    EXPECT_EQ(Parsed(text), R"(||g{"a":1}|tool_calls)");
  }
  for (const char* separator : {"; ", ";", ", ", "\n\n", "<|python_tag|>"}) {
    EXPECT_EQ(Parsed(call + separator + R"({"name": "f", "parameters": {}})"),
              R"(||g{"a":1}f{}|tool_calls)");
  }
  EXPECT_EQ(Parsed(call + "; " + call, fmt::format(R"({},"parallel_tool_calls":false)", kTools)),
            R"(||g{"a":1}|tool_calls)");
  for (const std::string& text :
       {std::string(R"({"name": "Ada", "parameters": {}} ok)"), "See " + call}) {
    EXPECT_EQ(Parsed(text), "|" + text + "||stop");
  }
}

TEST_F(ToolsTest, ReadsMistralCalls) {
  Use("mistral");
  EXPECT_EQ(Parsed(R"([TOOL_CALLS] [{"name": "f", "arguments": {}}, )"
                   R"({"name": "g", "arguments": {"a": [1]}, "id": "abcdefghi"}])"),
            R"(||f{}g{"a":[1]}|tool_calls)");
  EXPECT_EQ(Parsed("[1, 2]"), "|[1, 2]||stop");
}

TEST_F(ToolsTest, SeparatesThinking) {
  Use("hermes");
  EXPECT_EQ(Parsed("<think>\nA <tool_call>?\n</think>\n\nNo."), "A <tool_call>?|No.||stop");
  EXPECT_EQ(Parsed("<think>\nCut"), "Cut|||stop");
  EXPECT_EQ(Parsed("A <think> tag"), "|A <think> tag||stop");
  EXPECT_EQ(Parsed("So.\n</think>\n\nYes.", R"("chat_template_kwargs":{"enable_thinking":true})"),
            "So.|Yes.||stop");
  Use("llama3");
  EXPECT_EQ(Parsed("<think>a</think>"), "|<think>a</think>||stop");
}

TEST_F(ToolsTest, ARoundTripsPromptStartsWithAllThatTheModelWrote) {
  for (const auto& [format, answer] : std::map<std::string, std::string>{
           {"hermes",
            "<think>\nSo.\n</think>\n\nWait.\n<tool_call>\n"
            "{\"name\": \"g\", \"arguments\": {\"z\": \"é\", \"a\": 1.5}}\n</tool_call>"},
           {"llama3", R"({"name": "g", "parameters": {"z": [1, 2], "a": 1}})"}}) {
    Use(format);
    std::vector<Token> expected = Passed(kChat, kTools).prompt;
    std::vector<Token> tokens = Encode(answer);
    tokens.push_back(kEnd);
    expected.insert(expected.end(), tokens.begin(), tokens.end());
    generator_.Play(tokens);
    const json message = Ask(kChat, kTools)["choices"][0]["message"];
    std::vector<Token> next =
        Passed(kChat, fmt::format(R"({},"messages":[{{"role":"user","content":"Hi"}},{},
                                  {{"role":"tool","content":"7","tool_call_id":{}}}])",
                                  kTools, message.dump(), message["tool_calls"][0]["id"].dump()))
            .prompt;
    next.resize(expected.size());
    EXPECT_EQ(next, expected) << format;
  }
}

TEST_F(ToolsTest, ForcesCallsInEachFormat) {
  const std::string required = fmt::format(R"({},"tool_choice":"required")", kTools);
  const std::string named =
      fmt::format(R"({},"tool_choice":{{"function":{{"name":"f"}}}})", kTools);
  const std::string f = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
  const std::string g = "<tool_call>\n{\"name\": \"g\", \"arguments\": {\"a\": 1}}\n</tool_call>";
  Use("hermes");
  EXPECT_EQ(Passed(kChat, kTools).constraint, nullptr);
  EXPECT_TRUE(Allows(required, f + "\n" + g));
  EXPECT_TRUE(Allows(named, "<think>\n<</th\n</think>\n\n" + f));
  EXPECT_FALSE(Allows(named, "<think></think>\n\nNo</think>\n\n" + f));
  EXPECT_FALSE(Allows(named, g));
  EXPECT_FALSE(Allows(named, f + "\n" + f));
  EXPECT_FALSE(Allows(required, "No."));
  const std::string only_f = fmt::format(R"({},"tool_choice":{{"type":"allowed_tools",
      "allowed_tools":{{"mode":"auto","tools":[{{"function":{{"name":"f"}}}}]}}}})",
                                         kTools);
  EXPECT_TRUE(Allows(only_f, "So.\n" + f));
  EXPECT_FALSE(Allows(only_f, g));
  const std::string or_json =
      fmt::format(R"({},"response_format":{{"type":"json_object"}})", kTools);
  EXPECT_TRUE(Allows(or_json, f));
  EXPECT_TRUE(Allows(or_json, R"({"a": [1.5e3, {}]})"));
  EXPECT_FALSE(Allows(or_json, "[]"));
  EXPECT_TRUE(Allows(kStrictTool, "No <tool."));
  EXPECT_TRUE(Allows(kStrictTool, "Yes.\n" + g));
  EXPECT_FALSE(Allows(kStrictTool, "Yes.\n" + f));
  Use("mistral");
  EXPECT_TRUE(Allows(named, R"([TOOL_CALLS] [{"name": "f", "arguments": {}}])"));
  EXPECT_TRUE(Allows(kStrictTool, R"(So[TOOL_CALLS] [{"name": "g", "arguments": {"a": 1}}])"));
  Use("llama3");
  EXPECT_TRUE(Allows(required, R"({"name": "g", "parameters": {"a": -3}})"));
  EXPECT_TRUE(
      Allows(required, R"({"name": "f", "parameters": {}}; {"name": "f", "parameters": {}})"));
  EXPECT_TRUE(Allows(kStrictTool, "No."));
  EXPECT_FALSE(Allows(kStrictTool, R"({"name": "g", "parameters": {}})"));
}

TEST_F(ToolsTest, AnIntegerIsAllowedExactlyWithinItsBounds) {
  for (const auto& [min, max] : {std::pair{-12, 7}, {9, 1203}, {-230, -199}, {0, 0}}) {
    const std::string format = Format(
        fmt::format(R"({{"type":"integer","minimum":{},"exclusiveMaximum":{}}})", min, max + 1));
    for (const int middle : {min, max, -200, -10, 0, 100, 1000, 1200}) {
      for (int value = middle - 1; value <= middle + 1; ++value) {
        EXPECT_EQ(Allows(format, std::to_string(value)), value >= min && value <= max) << value;
      }
    }
  }
}

TEST_F(ToolsTest, AllowsWhatASchemaDoes) {
  const std::string format = Format(R"({"properties":{"a":{"enum":[1,12,null,{"b":[1,2]}]},
      "s":{"type":"string","minLength":1,"maxLength":2},"r":{"$ref":"#"}},"required":["s"]})");
  for (const char* text : {R"({"s": "晴\n"})", R"({"a": 1, "s": "\u00e9"})",
                           R"({"a": {"b": [1, 2]}, "s": "x", "r": {"a": null, "s": "y"}})"}) {
    EXPECT_TRUE(Allows(format, text)) << text;
  }
  for (const char* text :
       {"{}", R"({"s": ""})", R"({"s": "abc"})", R"({"a": 2, "s": "x"})", R"({"s": "x", })",
        R"({"s": "x")", "{\"s\": \"\n\"}", R"({"s": "\ud800"})"}) {
    EXPECT_FALSE(Allows(format, text)) << text;
  }
}

TEST_F(ToolsTest, TakesAnObjectOfHundredsOfIntegers) {
  json schema;
  for (int i = 0; i < 512; ++i) schema["properties"][fmt::format("key{}", i)]["type"] = "integer";
  EXPECT_TRUE(Allows(Format(schema.dump()), R"({"key0": -9007199254740991, "key99": 1})"));
}

TEST_F(ToolsTest, ForcedLlamaCallsMayFollowEachOtherInEachForm) {
  Use("llama3");
  const std::string required = fmt::format(R"({},"tool_choice":"required")", kTools);
  const std::string call = R"({"name": "f", "parameters": {}})";
  for (const char* between : {"; ", "\n", "<|python_tag|>"}) {
    EXPECT_TRUE(Allows(required, call + between + call)) << between;
    EXPECT_EQ(Parsed(call + between + call, required), "||f{}f{}|tool_calls") << between;
  }
  EXPECT_FALSE(Allows(required, call + ";"));
}

TEST_F(ToolsTest, ConcurrentRequestsWithOneSchemaShareItsGrammar) {
  const auto grammar_of = [](const GenerateRequest& request) {
    return &dynamic_cast<PortableConstraint&>(*request.constraint).Encode();
  };
  const GenerateRequest first = Passed(kChat, Format(R"({"maxLength":9})"));
  EXPECT_EQ(grammar_of(Passed(kChat, Format(R"({"maxLength":9})"))), grammar_of(first));
  EXPECT_NE(grammar_of(Passed(kChat, Format(R"({"maxLength":8})"))), grammar_of(first));
}

TEST_F(ToolsTest, RefusesByName) {
  Use("mistral");
  for (const auto& [members, part] : std::vector<std::pair<std::string, std::string>>{
           {Format(R"({"properties":{"a":{"pattern":"x"}}})"), "schema.properties.a.pattern is a"},
           {Format(R"({"type":"number","minimum":0})"), "minimum can be enforced only"},
           {Format(R"({"enum":["a"],"maxLength":0})"), "maxLength cannot be enforced beside enum"},
           {Format(R"({"allOf":[{},{}]})"), "allOf cannot be enforced"},
           {Format(R"({"type":"text"})"), "names no type"},
           {Format(R"({"$ref":"other.json"})"), "same schema"},
           {Format(R"({"$ref":"#/$defs/a"})"), "which the schema lacks"},
           {Format(R"({"anyOf":[{"$ref":"#"},{}]})"), "refers to itself"},
           {Format(R"({"properties":{"a":{"$ref":"#"}},"required":["a"]})"), "without end"},
           {R"("tools":[{"type":"custom"}])", "only function"},
           {R"("tools":[{"function":{"name":"a\"b"}}])", "tools[0].function.name"},
           {fmt::format(R"({},"tool_choice":{{"function":{{"name":"h"}}}})", kTools),
            "none of the"},
           {R"("messages":[{"role":"tool","content":""}])", "tool_call_id is required"},
           {R"("messages":[{"role":"assistant","tool_calls":[{"id":"a","function":
               {"name":"f","arguments":"{"}}]}])",
            "arguments must hold a JSON object"}}) {
    const RawResponse response = Post(kChat, members);
    EXPECT_EQ(response.status, 400) << members;
    EXPECT_THAT(response.body, HasSubstr(part));
  }
}

}  // namespace
}  // namespace rekindle
