#pragma once

#include <cstddef>

#include "frontend/json/request_field.h"

namespace rekindle {

// Copies the JSON that a request hands to the chat template whole: tools, calls' arguments and
// chat_template_kwargs. Each value is then held three times, so their number has a limit of its
// own.
class TemplateValueBudget {
 public:
  explicit TemplateValueBudget(const RenderLimits& limits);

  // `value` comes from `source`, where an error is recorded if there is no room. It is then null.
  OrderedJson Copy(const RequestField& source, const OrderedJson& value);

 private:
  void Count(const OrderedJson& value);

  const size_t max_values_;
  size_t values_ = 0;
};

}  // namespace rekindle
