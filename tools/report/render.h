// Reports for terminals, programs and browsers.
#pragma once

#include <span>
#include <string>

#include "tools/report/run_report.h"
#include "tools/report/sizing_advice.h"

namespace rekindle {

std::string RenderTable(std::span<const RunReport> runs, const SizingAdvice* advice = nullptr);
std::string RenderJson(std::span<const RunReport> runs, const SizingAdvice* advice = nullptr);
// One page that loads nothing else.
std::string RenderHtml(std::span<const RunReport> runs, const SizingAdvice* advice = nullptr);

}  // namespace rekindle
