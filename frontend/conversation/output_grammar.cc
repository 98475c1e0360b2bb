#include "frontend/conversation/output_grammar.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "frontend/grammar/json_rules.h"
#include "frontend/grammar/json_schema_compiler.h"
#include "frontend/grammar/token_automaton.h"

namespace rekindle {
namespace {

using NodeId = Grammar::NodeId;
constexpr NodeId kEnd = Grammar::kReturn;

// The most tokens of only white space that may come before or after a value, a call or a marker.
constexpr uint32_t kSpaceTokens = 2;
// The most bytes of white space before a marker or a call that starts an answer. OutputParser looks
// past only a limited amount of white space there.
constexpr int kMaxBytesBeforeMarker = 4;

// Returns whether matching the first bytes of a value already takes a large share of the steps that
// a whole mask may take. Such a schema is refused now, because it would otherwise fail on an engine
// after the request had waited there.
bool IsCostlyFromTheStart(const Grammar& grammar) {
  for (const std::string_view opening : {"{\"", "[\"", "[{\"", "\"a"}) {
    GrammarMatcher matcher(grammar, TokenAutomaton::kMaxStepsPerMask / 16);
    GrammarMatcher::State state = matcher.Start();
    for (const char byte : opening) state = matcher.AfterByte(state, byte);
    if (matcher.exhausted()) return true;
  }
  return false;
}

class OutputGrammarBuilder {
 public:
  OutputGrammarBuilder(const OutputSyntax& syntax, const Tokenizer& tokenizer,
                       JsonSchemaCompiler::MentionTest prompt_mentions)
      : syntax_(syntax),
        tokenizer_(tokenizer),
        schemas_(rules_, grammar_, std::move(prompt_mentions)) {}

  // Value(), Calls() and TextOrCalls() each return a part that matches a whole answer.
  NodeId Value(const std::optional<RequestField>& schema) {
    const NodeId rule = schema ? schemas_.Add(*schema, /*is_object=*/false) : rules_.any_object();
    return Space(grammar_.Call(rule, Space(kEnd)));
  }

  NodeId Calls(const ToolChoice& tool_choice) {
    const ToolCallFormat& format = *syntax_.tools;
    const NodeId calls = AfterMarker(tool_choice, kEnd);
    const NodeId marked = Marker(format.marker, Space(calls));
    return FewSpaceBytes(format.needs_marker ? marked : grammar_.Either(calls, marked));
  }

  // Matches free text, in which everything that starts like a tool call is a valid call.
  NodeId TextOrCalls(const ToolChoice& tool_choice) {
    const ToolCallFormat& format = *syntax_.tools;
    const NodeId text = grammar_.Declare();
    // Text after a call must not begin with these bytes, or the parser would read it as part of the
    // call.
    const NodeId more_text = ByteOtherThan("\t\n\r {,;<[]", text);
    const NodeId calls = AfterMarker(tool_choice, grammar_.Either(kEnd, more_text));
    grammar_.Define(text, TextUntil(format.marker, Space(calls), /*may_end=*/true));
    if (format.needs_marker) return text;
    return FewSpaceBytes(grammar_.AnyOf(
        std::vector{calls, Marker(format.marker, Space(calls)),
                    ByteOtherThan(fmt::format("\t\n\r {{{}", format.marker[0]), text)}));
  }

  NodeId Either(NodeId first, NodeId second) { return grammar_.Either(first, second); }

  StatusOr<Grammar> Finish(NodeId answer) && {
    RETURN_IF_ERROR(grammar_.Finish(WithThinking(answer)));
    if (IsCostlyFromTheStart(grammar_)) {
      return InvalidArgument(
          "is too costly to enforce: it has too many alternatives that begin alike");
    }
    return std::move(grammar_);
  }

 private:
  NodeId Space(NodeId next) { return grammar_.Space(kSpaceTokens, next); }

  NodeId FewSpaceBytes(NodeId next) {
    NodeId rest = next;
    for (int i = 0; i < kMaxBytesBeforeMarker; ++i) {
      rest = grammar_.Either(next, grammar_.AnyText({" ", "\t", "\n", "\r"}, rest));
    }
    return rest;
  }

  // Matches the words of `text`, with optional white space before each.
  NodeId Words(std::string_view text, NodeId next) {
    const std::vector<std::string> words =
        absl::StrSplit(std::string(text), absl::ByAnyChar(" \n"), absl::SkipEmpty());
    for (auto word = words.rbegin(); word != words.rend(); ++word) {
      next = Space(grammar_.Text(*word, next));
    }
    return next;
  }

  NodeId WithThinking(NodeId answer) {
    if (syntax_.thinking == OutputSyntax::Thinking::kNever) return answer;
    if (syntax_.thinking == OutputSyntax::Thinking::kHarmony) return InHarmony(answer);
    const auto [start, label, end] = *syntax_.markers;
    const NodeId thinking = TextUntil(end, Space(answer), /*may_end=*/false);
    if (syntax_.thinking == OutputSyntax::Thinking::kStarted) return thinking;
    const NodeId labelled = label.empty() ? thinking : grammar_.Text(label, thinking);
    return grammar_.Either(FewSpaceBytes(Marker(start, labelled)), answer);
  }

  // Matches a message that holds `answer`, perhaps after one that holds reasoning. gpt-oss may say
  // in the header that JSON follows.
  NodeId InHarmony(NodeId answer) {
    const NodeId body = Marker(harmony::kMessage, answer);
    const NodeId typed =
        grammar_.Text(" ", Marker(harmony::kConstrain, grammar_.Text("json", body)));
    const NodeId last = grammar_.Text(harmony::kAnswerChannel, grammar_.Either(body, typed));
    const NodeId next =
        Marker(harmony::kStart, grammar_.Text("assistant", Marker(harmony::kChannel, last)));
    const NodeId reasoning =
        grammar_.Text(harmony::kReasoningChannel,
                      Marker(harmony::kMessage, TextUntil(harmony::kEnd, next, /*may_end=*/false)));
    return Marker(harmony::kChannel, grammar_.Either(reasoning, last));
  }

  NodeId AfterMarker(const ToolChoice& tool_choice, NodeId next) {
    const ToolCallFormat& format = *syntax_.tools;
    const NodeId call = grammar_.Declare();
    NodeId rest = Words(format.closing, Space(next));
    if (tool_choice.parallel && format.needs_marker) {
      rest = grammar_.Either(rest, Words(format.separator, Space(call)));
    } else if (tool_choice.parallel) {
      // The marker is optional before every call, and so is the separator.
      const NodeId another = Space(grammar_.Either(call, Marker(format.marker, Space(call))));
      rest = grammar_.AnyOf(std::vector{rest, another, Words(format.separator, another)});
    }
    std::vector<NodeId> tools;
    for (const Tool& tool : tool_choice.tools) {
      std::vector<JsonRules::Property> properties = {
          {"name", rules_.StringOf({tool.name}), /*required=*/true},
          {format.arguments_key, Arguments(tool, tool_choice.required), /*required=*/true}};
      // Mistral's models may write the call's id after its arguments.
      if (format.short_ids) {
        properties.push_back({"id", rules_.String({kShortCallIdLength, kShortCallIdLength})});
      }
      tools.push_back(rules_.Object(std::move(properties), std::nullopt));
    }
    grammar_.Define(call, grammar_.Call(grammar_.AnyOf(tools), rest));
    return format.opening.empty() ? call : Words(format.opening, Space(call));
  }

  NodeId Arguments(const Tool& tool, bool forced) {
    if (!forced && !tool.strict) return rules_.any_object();
    if (!tool.parameters.present()) return rules_.Object({}, std::nullopt);
    if (const RequestField type = tool.parameters["type"];
        type.present() && !type.Is(R"("object")")) {
      type.Invalid("must be object");
    }
    return schemas_.Add(tool.parameters, /*is_object=*/true);
  }

  // Matches `marker` as a single token if the vocabulary has one, because that is the only way in
  // which the model would write it.
  NodeId Marker(std::string_view marker, NodeId next) {
    const std::optional<Token> token = tokenizer_.Find(marker);
    return token ? grammar_.OneToken(*token, next) : grammar_.Text(marker, next);
  }

  NodeId ByteOtherThan(std::string bytes, NodeId next) {
    std::ranges::sort(bytes);
    std::vector<NodeId> ranges;
    int low = 0;
    for (const char byte : bytes) {
      if (low < byte) ranges.push_back(grammar_.Bytes(low, byte - 1, next));
      low = byte + 1;
    }
    ranges.push_back(grammar_.Bytes(low, 255, next));
    return grammar_.AnyOf(ranges);
  }

  // Matches any text up to and including the first `marker`. The marker must be ASCII, and its
  // first byte must not occur in it again.
  NodeId TextUntil(std::string_view marker, NodeId next, bool may_end) {
    // `none` is reached with no byte of the marker matched, and `one` with its first.
    const NodeId none = grammar_.Declare();
    const NodeId one = grammar_.Declare();
    NodeId rest = next;
    for (size_t seen = marker.size(); seen-- > 0;) {
      std::vector ways = {grammar_.Text(marker.substr(seen, 1), rest),
                          ByteOtherThan({marker[0], marker[seen]}, none),
                          grammar_.Text(marker.substr(0, 1), one)};
      if (const auto token = tokenizer_.Find(marker))
        ways.push_back(grammar_.OneToken(*token, next));
      if (may_end) ways.push_back(kEnd);
      rest = grammar_.AnyOf(ways);
      if (seen == 1) rest = grammar_.Define(one, rest);
    }
    return grammar_.Define(none, rest);
  }

  const OutputSyntax& syntax_;
  const Tokenizer& tokenizer_;
  Grammar grammar_;
  JsonRules rules_{grammar_};
  JsonSchemaCompiler schemas_;
};

}  // namespace

std::shared_ptr<const Grammar> BuildOutputGrammar(const std::optional<ResponseFormat>& format,
                                                  const ToolChoice& tool_choice,
                                                  const RequestField& tools_field,
                                                  const OutputSyntax& syntax,
                                                  const Tokenizer& tokenizer,
                                                  JsonSchemaCompiler::MentionTest prompt_mentions) {
  const bool limits_calls = tool_choice.required ||
                            (tool_choice.is_subset && !tool_choice.tools.empty()) ||
                            std::ranges::any_of(tool_choice.tools, &Tool::strict);
  if (!tools_field.status().ok() || (!format && !limits_calls)) return nullptr;

  OutputGrammarBuilder builder(syntax, tokenizer, std::move(prompt_mentions));
  NodeId answer = kEnd;
  if (tool_choice.required) {
    answer = builder.Calls(tool_choice);
  } else if (!format) {
    answer = builder.TextOrCalls(tool_choice);
  } else {
    answer = builder.Value(format->schema);
    if (!tool_choice.tools.empty()) answer = builder.Either(builder.Calls(tool_choice), answer);
  }
  if (!tools_field.status().ok()) return nullptr;
  StatusOr<Grammar> grammar = std::move(builder).Finish(answer);
  if (grammar.ok()) return std::make_shared<const Grammar>(*std::move(grammar));
  (tool_choice.required || !format || !format->schema ? tools_field : format->source)
      .Invalid(fmt::format("has a schema that {}", Message(grammar.status())));
  return nullptr;
}

}  // namespace rekindle
