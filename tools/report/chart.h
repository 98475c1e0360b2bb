#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rekindle {

std::string EscapeHtml(std::string_view text);

// The CSS colour of the series with this index.
std::string_view SeriesColor(size_t series);

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string label;
};

struct ChartLine {
  size_t series = 0;
  bool is_tail = false;  // Dashed, and its points are named only on hover.
  std::vector<ChartPoint> points;
};

struct Chart {
  std::string x_title;
  std::vector<ChartLine> lines;
  std::optional<double> y_target;  // Drawn if it is near the points.
  std::string (*format_y)(double) = nullptr;
};

// An SVG element, styled by the page. No value is negative.
std::string RenderChart(const Chart& chart);

}  // namespace rekindle
