#pragma once

#include <string_view>
#include <variant>

#include "frontend/conversation/harmony_parser.h"
#include "frontend/conversation/output_syntax.h"
#include "frontend/conversation/parsed_output.h"
#include "frontend/conversation/reasoning_parser.h"
#include "frontend/conversation/tool_call_parser.h"

namespace rekindle {

// Splits a model's answer into reasoning, text and tool calls as it arrives. What follows the
// reasoning goes on to the parser of tool calls. The result does not depend on how the answer is
// split into pieces. Not thread-safe.
class OutputParser {
 public:
  // `syntax` must outlive this object. `constrained` says whether a grammar constrains the answer.
  OutputParser(const OutputSyntax& syntax, bool constrained)
      : syntax_(&syntax), reasoning_(ReasoningParser(syntax)), tool_calls_(syntax, constrained) {
    if (syntax.thinking == OutputSyntax::Thinking::kHarmony)
      reasoning_ = HarmonyParser(constrained);
  }

  // Adds to `out` the parts that are now certain.
  void Push(std::string_view piece, ParsedOutput& out) {
    const auto push = [&](auto& parser) { return parser.Push(piece, out.reasoning); };
    tool_calls_.Push(std::visit(push, reasoning_), out);
  }

  // Ends the answer, and adds to `out` whatever was held back.
  void Flush(ParsedOutput& out) {
    std::visit([&](auto& parser) { parser.Flush(out); }, reasoning_);
    tool_calls_.Flush(out);
  }

  // Returns whether `text` is a marker that this answer's syntax has.
  bool IsMarker(std::string_view text) const {
    if (syntax_->thinking == OutputSyntax::Thinking::kHarmony) return HarmonyParser::IsMarker(text);
    if (text == syntax_->markers->start || text == syntax_->markers->end) {
      return syntax_->thinking != OutputSyntax::Thinking::kNever;
    }
    return syntax_->tools != nullptr && text == syntax_->tools->marker;
  }

  int call_count() const { return tool_calls_.call_count(); }

 private:
  const OutputSyntax* syntax_;
  std::variant<ReasoningParser, HarmonyParser> reasoning_;
  ToolCallParser tool_calls_;
};

}  // namespace rekindle
