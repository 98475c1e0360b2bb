#pragma once

#include <cstddef>

#include "frontend/json/request_field.h"

namespace rekindle {

// Limits the JSON values that a request passes to the chat template unchanged: its tools, the
// arguments of its tool calls, and chat_template_kwargs. Each such value is held three times (in
// the body, in the template's variables and in the rendering), so their number has a limit of its
// own. Not thread-safe.
class TemplateValueBudget {
 public:
  explicit TemplateValueBudget(const RenderLimits& limits);

  // Returns a copy of `value`, which comes from the field `source`. If that exceeds the budget,
  // records an error in `source` and returns null.
  OrderedJson Copy(const RequestField& source, const OrderedJson& value);

 private:
  void Count(const OrderedJson& value);

  const size_t max_values_;
  size_t values_ = 0;
};

}  // namespace rekindle
