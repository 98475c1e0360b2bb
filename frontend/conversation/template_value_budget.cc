#include "frontend/conversation/template_value_budget.h"

#include <nlohmann/json.hpp>

namespace rekindle {
namespace {

constexpr size_t kMemoryBytesPerValue = 1024;

}  // namespace

TemplateValueBudget::TemplateValueBudget(const RenderLimits& limits)
    : max_values_(limits.memory_bytes / kMemoryBytesPerValue) {}

OrderedJson TemplateValueBudget::Copy(const RequestField& source, const OrderedJson& value) {
  Count(value);
  if (values_ <= max_values_) return value;
  source.Invalid(fmt::format("takes the chat template's data past {} JSON values", max_values_));
  return {};
}

void TemplateValueBudget::Count(const OrderedJson& value) {
  ++values_;
  if (!value.is_structured()) return;
  for (const OrderedJson& item : value) Count(item);
}

}  // namespace rekindle
