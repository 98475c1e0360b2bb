// Tests which texts the grammar of a request accepts.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/frontend/grammar/compile.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using nlohmann::json;
using Texts = std::vector<std::string>;

void Check(const StatusOr<std::shared_ptr<const Grammar>>& grammar, const Texts& valid,
           const Texts& invalid) {
  ASSERT_TRUE(IsOk(grammar));
  ASSERT_NE(*grammar, nullptr);
  for (const std::string& text : valid) EXPECT_TRUE(Matches(**grammar, text)) << text;
  for (const std::string& text : invalid) EXPECT_FALSE(Matches(**grammar, text)) << text;
}

TEST(LanguageTest, AnObjectMayBeLaidOutInAnyWay) {
  Check(CompileRequest(R"("response_format":{"type":"json_object"})"),
        {"{}", "{ }", R"({"a":1,"b":[1,2]})", "{\n  \"a\": [\n    1\n  ],\n  \"\": {}\n}\n",
         " \n{\r\n\t\"a\" : null , \":\" : [ ]\r\n}"},
        {"", "[]", "{,}", R"({"a":1,})", R"({"a" 1})", R"({"a": 1 2})", R"({"a": tr ue})", "{}{}",
         "{\f}", R"({"a": [1,]})", "{} x"});
}

TEST(LanguageTest, PropertiesKeepTheSchemasOrderUnlessThePromptNamesThem) {
  const auto grammar_for = [](const char* prompt) {
    return Must(
        CompileRequest(R"("json_schema":{"properties":{"a":{},"why_so":{},"b":{},"答":{},"c":{}},
        "required":["答","why_so"],"additionalProperties":true})",
                       {}, prompt));
  };
  for (const char* prompt : {"", "a b c", "回答, and say why", "whyso 答", "why so 筓"}) {
    const auto ordered = grammar_for(prompt);
    for (const char* text :
         {R"({"why_so":1,"答":2})", R"({ "a":0, "why_so":1,"b":0,"答":2,"c":0 })",
          R"({"why_so":1,"答":2,"x":3,"y":4})"}) {
      EXPECT_TRUE(Matches(*ordered, text)) << text;
    }
    for (const char* text :
         {"{}", R"({"答":2,"why_so":1})", R"({"why_so":1})", R"({"why_so":1,"答":2,})",
          R"({"why_so":1,"a":0,"答":2})", R"({"why_so":1,"答":2,"c":0,"c":0})"}) {
      EXPECT_FALSE(Matches(*ordered, text)) << prompt << text;
    }
  }
  EXPECT_TRUE(Matches(*grammar_for("回答: WHY so?"), R"({"答":2,"x":3,"why_so":1})"));
}

TEST(LanguageTest, PropertiesComeOnceEachInAnyOrder) {
  Check(CompileSchema(R"({"properties":{"a":{"type":"null"},"ab":{"type":"integer"},"c":{}},
                          "required":["c","ab"]})"),
        {R"({"ab":1,"c":2})", R"({"c":2,"ab":1})", R"({"c":{"c":1},"a":null,"ab":1})"},
        {"{}", R"({"ab":1})", R"({"a":null,"c":2})", R"({"ab":1,"ab":1,"c":2})",
         R"({"ab":null,"c":2})", R"({"ab":1,"c":2,"d":3})"});
}

TEST(LanguageTest, AnotherPropertyCannotPassForAListedOne) {
  Check(CompileSchema(R"({"properties":{"age":{"type":"integer"},"é/😀":{"type":"integer"}},
                          "required":["age"],"additionalProperties":{"type":"string"}})"),
        {R"({"ag":"","age":1,"ages":"","":"","\u00e8":"","é/😁":"","b\n":""})",
         R"({"\u00E9\/\ud83d\ude00":1,"age":1})"},
        {R"({"age":""})", R"({"x":""})", R"({"age":1,"x":1})", R"({"age":1,"age":""})",
         R"({"age":1,"\u0061ge":""})", R"({"age":1,"ag\u0065":""})",
         R"({"age":1,"\u00e9\u002f\uD83D\uDE00":""})"});
}

TEST(LanguageTest, LengthsCountCodePointsAndItems) {
  Check(CompileSchema(R"({"minLength":2,"maxLength":3})"),
        {R"("ab")", R"("😀\ud83d\ude00\n")", R"("\u0000\/")", "\"\x7F晴\""},
        {R"("a")", R"("\ud83d\ude00")", R"("abcd")", R"("a\ud83d")", R"("\ude00\ud83d")",
         R"("a\x")", "\"a\t\"", "\"a\xC0\x80\"", "\"a\xED\xA0\x80\"", "\"a\xF4\x90\x80\x80\""});
  Check(CompileSchema(R"({"minLength":2,"maxLength":1000000000})"), {R"("abc")"}, {R"("a")"});
  Check(CompileSchema(R"({"minItems":2,"maxItems":3,"items":{"maxItems":1}})"),
        {"[[],[1]]", "[[1],[],[[1,2]]]"}, {"[]", "[[]]", "[[],[],[],[]]", "[[],[1,2]]"});
  Check(CompileSchema(R"({"minItems":2})"), {"[1,2]", "[1,2,3,4]"}, {"[1]"});
  Check(CompileSchema(R"({"maxItems":0})"), {"[ ]"}, {"[1]"});
}

TEST(LanguageTest, NumbersHaveTheirUsualSpellings) {
  Check(CompileSchema(R"({"type":"number"})"),
        {"0", "-0.0", "3.14159265358979323846264338", "1E+5", "6.02e23", "1e-300", "1.5e300",
         "18446744073709551616"},
        {"01", "1.", ".5", "+1", "1e", "1e309", "-", "NaN"});
  Check(CompileSchema(R"({"type":"integer"})"), {"-0", "18446744073709551617"},
        {"1.5", "00", std::string(39, '9')});
  Check(
      CompileSchema(R"({"type":"integer","exclusiveMinimum":-1.5,"maximum":9223372036854775807})"),
      {"-1", "9223372036854775807"}, {"-2", "9223372036854775808"});
  Check(CompileSchema(R"({"type":"integer","exclusiveMinimum":2.0,"exclusiveMaximum":4.5})"),
        {"3", "4"}, {"2", "5"});
  Check(CompileSchema(R"({"enum":[1.0,0.5,"é",{"a":[1,2],"b":null}]})"),
        {"1", "1.0", "0.50", R"("\u00e9")", R"({ "b":null, "a":[ 1,2 ] })"},
        {"10", "0.51", R"("e")", R"({"a":[1,2]})", R"({"a":[2,1],"b":null})"});
}

// Makes random values, each with a schema that it satisfies, and writes them in random ways.
class RandomJson {
 public:
  explicit RandomJson(int seed) : random_(seed) {}

  std::pair<json, json> ValueAndSchema(int depth) {
    json value, schema;
    switch (Below(depth > 0 ? 5 : 3)) {
      case 0:
        value = Below(2000) - 1000;
        return {value, {{"type", "integer"}, {"minimum", value.get<int>() - Below(50)}}};
      case 1:
        return {Text(), {{"maxLength", 3}}};
      case 2:
        value = Text();
        return {value, {{"enum", {Text(), value, nullptr}}}};
      case 3:
        value = json::array();
        for (int i = Below(3); i >= 0; --i) {
          auto [item, item_schema] = ValueAndSchema(depth - 1);
          value.push_back(item);
          schema["items"]["anyOf"].push_back(item_schema);
        }
        schema["maxItems"] = value.size();
        return {value, schema};
      default:
        for (int i = Below(4); i >= 0; --i) {
          const std::string name = Text();
          std::tie(value[name], schema["properties"][name]) = ValueAndSchema(depth - 1);
          if (Below(2) == 0) schema["required"].push_back(name);
        }
        schema["additionalProperties"] = true;
        value.emplace(Text(), 1.5);
        return {value, schema};
    }
  }

  std::string Spell(const json& value) {
    if (!value.is_structured()) return value.dump(-1, ' ', /*ensure_ascii=*/Below(2) == 0);
    Texts parts;
    for (const auto& item : value.items()) {
      const std::string name = value.is_object() ? Spell(item.key()) + Space() + ":" : "";
      parts.push_back(Space() + name + Space() + Spell(item.value()) + Space());
    }
    if (value.is_object()) std::ranges::shuffle(parts, random_);
    std::string text = value.is_object() ? "{" : "[";
    for (const std::string& part : parts) text += part + ",";
    text.back() = value.is_object() ? '}' : ']';
    return text;
  }

  int Below(int limit) { return static_cast<int>(random_() % limit); }

 private:
  std::string Text() {
    const Texts characters = {"a", "b", " ", "\"", "\\", "\n", "\x01", "é", "晴", "\uE000", "😀"};
    std::string text;
    for (int i = Below(4); i > 0; --i) text += characters[Below(characters.size())];
    return text;
  }
  std::string Space() { return Texts{"", "", " ", "\n    ", "\r\n\t"}[Below(5)]; }

  std::mt19937 random_;
};

TEST(LanguageTest, EverySpellingOfAValidValueMatchesAndNoDamageDoes) {
  for (int seed = 0; seed < 300; ++seed) {
    RandomJson random(seed);
    const auto [value, schema] = random.ValueAndSchema(3);
    const auto grammar = Must(CompileSchema(schema.dump()));
    const std::string text = random.Spell(value);
    EXPECT_TRUE(Matches(*grammar, text)) << schema << "\n" << text;
    for (int i = 0; i < 8; ++i) {
      std::string damaged = text;
      damaged[random.Below(text.size())] = "\"\\,:{}[] 0d\x80"[random.Below(12)];
      EXPECT_TRUE(json::accept(damaged) || !Matches(*grammar, damaged)) << damaged;
    }
  }
}

TEST(LanguageTest, AlternativesThatBeginAlikeAreAllFollowedAtAnyDepth) {
  const std::string opened(40, '[');
  std::string pairs = "null";
  for (int i = 0; i < 40; ++i) pairs += i % 2 == 0 ? "]" : ",null,null]";
  Check(CompileSchema(R"({"anyOf":[{"type":"null"},{"items":{"$ref":"#"},"maxItems":1},
                                   {"items":{"$ref":"#"},"minItems":3}]})"),
        {opened + pairs}, {"[" + opened + pairs + ",null]"});
}

TEST(LanguageTest, ACallAndThinkingMayBeLaidOutInAnyWay) {
  OutputSyntax syntax;
  syntax.thinking = OutputSyntax::Thinking::kMayStart;
  syntax.tools = &kToolCallFormats[0];
  const std::string tools = R"("tools":[{"function":{"name":"g","strict":true,
      "parameters":{"properties":{"a":{"type":"integer"},"b":{}},"required":["a"]}}}])";
  const std::string compact = R"(<tool_call>{"name":"g","arguments":{"b":0,"a":1}}</tool_call>)";
  const std::string reversed =
      "<tool_call>\n{\n  \"arguments\": {\"a\": 1},\n  \"name\": \"g\"\n}\n</tool_call>\n";
  const std::string wrong = R"({"name":"g","arguments":{}})";
  Check(CompileRequest(tools + R"(,"tool_choice":"required")", syntax),
        {compact, reversed, compact + reversed, "\n<think>So</think>" + compact},
        {"<tool_call>" + wrong + "</tool_call>", R"(<tool_call>{"name":"g"}</tool_call>)",
         compact + "Done."});
  Check(CompileRequest(tools, syntax), {"So. " + compact + "\nDone. " + reversed},
        {compact + wrong, compact + "," + wrong, compact + "A<tool_call>" + wrong});
  Check(CompileRequest(R"("response_format":{"type":"json_object"})", syntax),
        {"<think>{</think>{}", "<think>\n</think>\n\n\n{}"}, {"<think></think>So{}"});
}

TEST(OutputFormatTest, EachSpellingOfASchemaIsEnforced) {
  const std::string schema = R"({"properties":{"zq":{"type":"boolean"}},"required":["zq"]})";
  for (const std::string& form :
       Texts{R"("response_format":{"type":"json_schema","json_schema":{"name":"a","schema":@}})",
             R"("response_format":{"type":"json_object","json_schema":{"schema":@}})",
             R"("response_format":{"type":"json_object","schema":@})",
             R"("response_format":{"type":"json_schema","schema":@})",
             R"("response_format":{"type":"json_object","value":@})",
             R"("response_format":{"type":"json_object"},"json_schema":@)",
             R"("response_format":{"type":"text"},"grammar":"","json_schema":@)",
             R"("json_schema":{"name":"a","strict":true,"schema":@})", R"("guided_json":@)",
             R"("format":@)", R"("nvext":{"guided_json":@})", R"("extra_body":{"json_schema":@})",
             R"("structured_outputs":{"json":@,"regex":null,"disable_any_whitespace":false})"}) {
    for (const std::string& spelling : {schema, json(schema).dump()}) {
      if (spelling != schema && form.find(R"("strict")") != form.npos) continue;
      SCOPED_TRACE(form);
      Check(CompileRequest(std::string(form).replace(form.find('@'), 1, spelling)),
            {R"({"zq":true})"}, {R"({"name":"Sydney"})"});
    }
  }
  for (const char* members : {R"("format":"json")", R"("structured_outputs":{"json_object":true})",
                              R"("response_format":{"type":"json_object","schema":{}})"}) {
    Check(CompileRequest(members), {R"({"a":1})"}, {"1"});
  }
  EXPECT_EQ(Must(CompileRequest(R"("grammar":"","regex":null,"format":"","nvext":{"top_k":1})")),
            nullptr);
}

TEST(OutputFormatTest, AnyOtherConstraintIsRefusedByName) {
  for (const auto& [members, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("grammar":"root ::= \"yes\"")", "grammar is not supported"},
           {R"("regex":"a+")", "regex is not supported"},
           {R"("ebnf":"root ::= \"a\"")", "ebnf is not supported"},
           {R"("structural_tag":{})", "structural_tag is not supported"},
           {R"("guided_choice":["a"])", "guided_choice is not supported"},
           {R"("nvext":{"guided_regex":"a"})", "nvext.guided_regex is not supported"},
           {R"("structured_outputs":{"choice":["a"]})", "structured_outputs.choice is not"},
           {R"("response_format":{"type":"regex","value":"a"})", "response_format.type must be"},
           {R"("response_format":{"type":"text","grammar":"a"})", "response_format.grammar is not"},
           {R"("response_format":{"type":"text","schema":{}})", "response_format.schema needs"},
           {R"("response_format":{"type":"json_schema"})", "json_schema is required"},
           {R"("text":{"format":{"type":"json_object"}})", "text.format is not supported"},
           {R"("format":"yaml")", "format must be a JSON schema"},
           {R"("json_schema":[1])", "json_schema must be an object"},
           {R"("json_schema":"{\"pattern\":\"a\"}")", "json_schema.pattern is a keyword"},
           {R"("json_schema":{},"guided_json":{"type":"null"})",
            "guided_json differs from json_schema"}}) {
    EXPECT_TRUE(FailsWith(CompileRequest(members), message)) << members;
  }
}

TEST(SchemaLimitsTest, ACostlySchemaIsRefusedWhenItIsCompiled) {
  const auto properties = [](int count, const std::string& schema) {
    return fmt::format(R"({{"properties":{{{}}}}})", Listed(count, R"("p%":)" + schema));
  };
  const auto any_of = [](int count, const std::string& schema) {
    return fmt::format(R"({{"anyOf":[{}]}})", Listed(count, schema));
  };
  EXPECT_TRUE(IsOk(CompileSchema(properties(256, R"({"maxLength":%})"))));
  EXPECT_TRUE(FailsWith(CompileSchema(properties(257, R"({"maxLength":%})")), "256 different"));
  EXPECT_TRUE(FailsWith(CompileSchema(properties(512, any_of(64, "{}"))), "32768 subschemas"));
  EXPECT_TRUE(FailsWith(CompileSchema(any_of(80, any_of(100, properties(1, "{}")))), "too costly"));
  EXPECT_TRUE(
      FailsWith(CompileSchema(json{{"const", std::string(300000, 'a')}}.dump()), "is too large"));
  EXPECT_TRUE(FailsWith(CompileSchema(R"({"items":{"$ref":"#"},"minItems":1})"), "without end"));
}

}  // namespace
}  // namespace rekindle
