// Writes reports as a table for terminals, as JSON for programs and as HTML for browsers.
#pragma once

#include <span>
#include <string>

#include "tools/report/run_report.h"
#include "tools/report/sizing_advice.h"

namespace rekindle {

std::string RenderTable(std::span<const RunReport> runs, const SizingAdvice* advice = nullptr);
std::string RenderJson(std::span<const RunReport> runs, const SizingAdvice* advice = nullptr);
// The page is self-contained: it loads nothing else.
std::string RenderHtml(std::span<const RunReport> runs, const SizingAdvice* advice = nullptr);

}  // namespace rekindle
