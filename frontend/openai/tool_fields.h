// What a request says of tools. Errors are recorded in the Field.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "frontend/conversation/served_model.h"
#include "frontend/conversation/template_value_budget.h"
#include "frontend/conversation/tool_call_parser.h"
#include "frontend/json/request_field.h"

namespace rekindle::openai {

struct Tool {
  std::string_view name;
  RequestField parameters;  // A schema, or absent.
  bool strict = false;
};

// The tools that `tool_choice` lets the answer call.
struct ToolChoice {
  std::vector<Tool> tools;
  bool required = false;
  bool parallel = false;
  bool is_subset = false;  // The prompt shows tools that may not be called.
};

std::vector<Tool> ReadTools(const RequestField& body, const ModelOutputFormat& format);
ToolChoice ReadToolChoice(const RequestField& body, const ModelOutputFormat& format);

// Copies a message's `tool_calls` and `tool_call_id` to `out`, in the shape that templates expect.
void AddToolFields(const RequestField& message, const ModelOutputFormat& format,
                   TemplateValueBudget& data, Json& out);

OutputSyntax OutputSyntaxFor(const TextProcessor& text, const ToolChoice& offer,
                             std::span<const Token> prompt);

std::string NewCallId(const ToolCallFormat& format);

}  // namespace rekindle::openai
