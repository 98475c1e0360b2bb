// Reads a request's `tools` and `tool_choice`, and the tool calls in its messages. These functions
// record any error in the RequestField that they are given. The calls that a model writes are
// parsed by ToolCallParser, in frontend/conversation.
#pragma once

#include <vector>

#include "frontend/conversation/model_output_format.h"
#include "frontend/conversation/template_value_budget.h"
#include "frontend/conversation/tool_choice.h"
#include "frontend/json/request_field.h"

namespace rekindle::openai {

std::vector<Tool> ReadTools(const RequestField& body, const ModelOutputFormat& format);
ToolChoice ReadToolChoice(const RequestField& body, const ModelOutputFormat& format);

// Copies a message's `tool_calls` and `tool_call_id` to `out`, in the shape that templates expect.
void AddToolFields(const RequestField& message, const ModelOutputFormat& format,
                   TemplateValueBudget& budget, OrderedJson& out);

}  // namespace rekindle::openai
