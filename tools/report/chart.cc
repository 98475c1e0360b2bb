#include "tools/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "tools/report/layout.h"

namespace rekindle {
namespace {

constexpr int kWidth = 540, kHeight = 320;
constexpr int kLeft = 58, kRight = kWidth - 24, kTop = 18, kBottom = kHeight - 44;
// An axis whose values span more than this factor is logarithmic. Overload multiplies latencies,
// and on a linear axis all the other points would then lie flat.
constexpr double kRangeForLogarithms = 30;
constexpr double kCharacterWidth = 6, kLabelHeight = 12;

class Axis {
 public:
  Axis(double low, double high, bool may_be_logarithmic, int from_pixel, int to_pixel)
      : is_logarithmic_(may_be_logarithmic && low > 0 && high > kRangeForLogarithms * low),
        from_pixel_(from_pixel),
        to_pixel_(to_pixel) {
    if (high <= 0) high = 1;
    const double step = RoundStep(high / 5);
    ticks_ = {is_logarithmic_ ? std::pow(10, std::floor(std::log10(low))) : 0};
    while (ticks_.back() < high) {
      ticks_.push_back(is_logarithmic_ ? ticks_.back() * 10 : ticks_.back() + step);
    }
  }

  const std::vector<double>& ticks() const { return ticks_; }

  double Pixel(double value) const {
    const double part = is_logarithmic_
                            ? std::log(value / ticks_[0]) / std::log(ticks_.back() / ticks_[0])
                            : value / ticks_.back();
    return from_pixel_ + part * (to_pixel_ - from_pixel_);
  }

 private:
  static double RoundStep(double least) {
    const double power = std::pow(10, std::floor(std::log10(least)));
    for (const double factor : {1, 2, 5}) {
      if (factor * power >= least) return factor * power;
    }
    return 10 * power;
  }

  bool is_logarithmic_;
  int from_pixel_;
  int to_pixel_;
  std::vector<double> ticks_;
};

std::string Text(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     EscapeHtml(text));
}

std::string Rule(std::string_view kind, double y) {
  return fmt::format(R"(<path class="{}" d="M{} {:.1f}H{}"/>)", kind, kLeft, y, kRight);
}

std::string Frame(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    svg += Rule("grid", y.Pixel(tick));
    svg += Text(kLeft - 8, y.Pixel(tick) + 4, "end", tick == 0 ? "0" : chart.format_y(tick));
  }
  for (const double tick : x.ticks()) {
    svg += Text(x.Pixel(tick), kBottom + 17, "middle", FormatNumber(tick));
  }
  if (chart.y_target && *chart.y_target > y.ticks()[0] && *chart.y_target <= y.ticks().back()) {
    const double level = y.Pixel(*chart.y_target);
    svg += Rule("target", level) + Text(kLeft + 4, level - 4, "start", "target");
  }
  return svg + Text((kLeft + kRight) / 2.0, kHeight - 6, "middle", chart.x_title);
}

std::string Curve(const Chart& chart, const ChartLine& line, const Axis& x, const Axis& y) {
  std::string corners, dots;
  for (const ChartPoint& point : line.points) {
    const double left = x.Pixel(point.x), top = y.Pixel(point.y);
    corners += fmt::format("{:.1f},{:.1f} ", left, top);
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}: {} at {}</title></circle>)", left,
        top, EscapeHtml(point.label), chart.format_y(point.y), FormatNumber(point.x));
  }
  return fmt::format(R"(<g class="{}" color="{}"><polyline points="{}"/>{}</g>)",
                     line.is_tail ? "tail" : "median", SeriesColor(line.series), corners, dots);
}

// Draws the points' labels, except those that would cover another.
std::string Labels(const Chart& chart, const Axis& x, const Axis& y) {
  struct Box {
    double middle, top, half_width;
  };
  std::vector<Box> boxes;
  std::string svg;
  for (const ChartLine& line : chart.lines) {
    if (line.is_tail) continue;
    for (const ChartPoint& point : line.points) {
      const double half = kCharacterWidth * static_cast<double>(point.label.size()) / 2;
      const Box box = {std::min(x.Pixel(point.x), kWidth - half), y.Pixel(point.y) - 8, half};
      const bool covers = std::ranges::any_of(boxes, [&](const Box& other) {
        return std::abs(other.middle - box.middle) < other.half_width + half &&
               std::abs(other.top - box.top) < kLabelHeight;
      });
      if (covers) continue;
      boxes.push_back(box);
      svg += Text(box.middle, box.top, "middle", point.label);
    }
  }
  return svg;
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      absl::string_view(text.data(), text.size()),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string_view SeriesColor(size_t series) {
  static constexpr std::array<std::string_view, 8> kColors = {
      "#d9541e", "#2b7bd6", "#1c9c6d", "#a85cc9", "#c99700", "#d6457f", "#22a7bd", "#85858f"};
  return kColors[series % kColors.size()];
}

std::string RenderChart(const Chart& chart) {
  double x_high = 0, y_low = HUGE_VAL, y_high = 0;
  for (const ChartLine& line : chart.lines) {
    for (const ChartPoint& point : line.points) {
      x_high = std::max(x_high, point.x);
      y_low = std::min(y_low, point.y);
      y_high = std::max(y_high, point.y);
    }
  }
  if (chart.y_target && *chart.y_target < 2 * y_high) y_high = std::max(y_high, *chart.y_target);
  const Axis x(0, x_high, /*may_be_logarithmic=*/false, kLeft, kRight);
  const Axis y(y_low, y_high, /*may_be_logarithmic=*/true, kBottom, kTop);
  std::string svg = Frame(chart, x, y);
  for (const ChartLine& line : chart.lines) svg += Curve(chart, line, x, y);
  return fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">{}{}</svg>)", kWidth, kHeight, svg,
                     Labels(chart, x, y));
}

}  // namespace rekindle
