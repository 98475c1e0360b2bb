#include "tools/doctor/product_report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "tools/doctor/product_timer.h"

namespace rekindle::doctor {
namespace {

constexpr int kTimedTokens[] = {1, 64, 2048};

// Returns the numbers of tokens to time, each with its reference if it has one.
std::map<int, std::optional<ProductReference>> StepsToTime(const TimedProduct& product) {
  const std::map<int, ProductReference>& rows = product.references;
  std::map<int, std::optional<ProductReference>> steps;
  for (const int tokens : kTimedTokens) {
    std::optional<ProductReference>& reference = steps[tokens];
    const auto above = rows.lower_bound(tokens);
    if (above == rows.end()) continue;
    if (above->first == tokens) {
      reference = above->second;
    } else if (above != rows.begin()) {
      const auto below = std::prev(above);
      steps.insert({*below, *above});
      const double part = 1.0 * (tokens - below->first) / (above->first - below->first);
      reference = {std::lerp(below->second.milliseconds, above->second.milliseconds, part),
                   "interpolation"};
    }
  }
  return steps;
}

std::string Title(const TimedProduct& product) {
  const ProductShape& shape = product.shape;
  const std::string sizes = shape.kind == ProductKind::kExperts
                                ? fmt::format("{} of {} experts of {} x {}", shape.chosen_experts,
                                              shape.experts, shape.outputs, shape.inputs)
                                : fmt::format("product of {} x {}", shape.outputs, shape.inputs);
  const bool is_named = product.name.find_first_not_of(' ') != std::string::npos;
  return fmt::format("{}, {}{}", product.format, sizes, is_named ? ", " + product.name : "");
}

ProductShape Shrunk(ProductShape shape) {
  shape.inputs = std::min(shape.inputs, 128);
  shape.outputs = std::min(shape.outputs, 32);
  shape.experts = std::min(shape.experts, 4);
  shape.chosen_experts = std::min(shape.chosen_experts, 2);
  return shape;
}

// Maps a kind of product and a number of tokens to our times as multiples of the references.
using Ratios = std::map<std::pair<std::string, int>, std::vector<double>>;

Status ReportProduct(const StepTimer& timer, const TimedProduct& product, const ProductSizes& sizes,
                     Report& report, Ratios& ratios) {
  ASSIGN_OR_RETURN(
      const ProductTimer product_timer,
      ProductTimer::Create(timer, sizes.shrinks ? Shrunk(product.shape) : product.shape,
                           sizes.cache_bytes));
  const std::string kind =
      fmt::format("{} {}", product.format,
                  product.shape.kind == ProductKind::kExperts ? "experts" : "products");
  report.Line("  {}", Title(product));
  for (const auto& [tokens, reference] : StepsToTime(product)) {
    ASSIGN_OR_RETURN(const absl::Duration time,
                     product_timer.Time(sizes.shrinks ? std::min(tokens, 3) : tokens));
    const double milliseconds = absl::ToDoubleMilliseconds(time);
    std::string comparison = product.references.empty() ? "" : "  no reference";
    if (reference) {
      const double ratio = milliseconds / reference->milliseconds;
      ratios[{kind, tokens}].push_back(ratio);
      comparison = fmt::format("  {:.2f} x the {:.4f} ms of {}", ratio, reference->milliseconds,
                               reference->source);
    }
    report.Line("    {:>5} tokens {:>10.4f} ms{}", tokens, milliseconds, comparison);
  }
  return OkStatus();
}

}  // namespace

Status ReportProducts(const StepTimer& timer, const std::vector<TimedProduct>& products,
                      const ProductSizes& sizes, Report& report) {
  const std::string_view caveat = sizes.shrinks ? " (cut down, so the figures mean nothing)" : "";
  report.Heading(fmt::format("Products and experts{}", caveat));
  Ratios ratios;
  for (const TimedProduct& product : products) {
    const std::string title = Title(product);
    const Status status = ReportProduct(timer, product, sizes, report, ratios);
    RETURN_IF_ERROR(WithContext(report.Skip(title, status), title));
  }
  if (!ratios.empty()) {
    report.Heading(fmt::format("Least, median and most times the references{}", caveat));
  }
  for (const auto& [key, all] : ratios) {
    report.Line("  {:<20} {:>5} tokens {} shapes", key.first, key.second, Spread(all));
  }
  return OkStatus();
}

}  // namespace rekindle::doctor
