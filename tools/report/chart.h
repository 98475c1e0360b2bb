// Draws the line charts of the HTML report.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rekindle {

std::string EscapeHtml(std::string_view text);

// Returns the CSS colour of the series with this index.
std::string_view SeriesColor(size_t series);

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string label;
};

struct ChartLine {
  size_t series = 0;
  // A line of tail latencies is dashed, and its points are named only on hover.
  bool is_tail = false;
  std::vector<ChartPoint> points;
};

struct Chart {
  std::string x_title;
  std::vector<ChartLine> lines;
  std::optional<double> y_target;  // The target is drawn only if it is near the points.
  std::string (*format_y)(double) = nullptr;
};

// Returns an SVG element, which the page's CSS styles. No value may be negative.
std::string RenderChart(const Chart& chart);

}  // namespace rekindle
