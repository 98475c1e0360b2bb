#include "tools/doctor/attention_report.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "engine/check/filtered_model.h"
#include "engine/weights/load_model.h"

namespace rekindle::doctor {
namespace {

constexpr int kFewestRepeats = 4;
constexpr int kMostRepeats = 128;

TimedAttention CutDown(TimedAttention kernel) {
  HybridShape& shape = kernel.shape;
  shape.heads = shape.state.heads = 1;
  shape.kv_heads = shape.window_kv_heads = shape.state.key_heads = 1;
  // The steps of Mamba-2 are columns of a product, whose width a GPU needs to be a multiple of 8.
  if (shape.family == HybridFamily::kNemotronH) shape.state.heads = 8;
  kernel.step = kernel.step.streams > 0 ? StepShape::Decode(1, 2) : StepShape::Prefill(2);
  return kernel;
}

StatusOr<absl::Duration> TimeAttention(const StepTimer& timer, const TimedAttention& kernel) {
  ASSIGN_OR_RETURN(const Model whole, RandomModel(HybridProgram(kernel.shape), 1, timer.device));
  const auto last =
      std::ranges::find(whole.program.ops, kernel.op_name, NameOf) - whole.program.ops.begin();
  Model model = FilterModel(whole, [&](int index, const Op& /*op*/) { return index <= last; });
  ASSIGN_OR_RETURN(const absl::Duration once, timer.Time(model, kernel.step));
  const auto repeats =
      static_cast<int>(std::clamp<int64_t>(timer.min_time / once, kFewestRepeats, kMostRepeats));
  std::vector<Op>& ops = model.program.ops;
  ops.insert(ops.end(), repeats, Op(ops.back()));
  ASSIGN_OR_RETURN(const absl::Duration repeated, timer.Time(model, kernel.step));
  return std::max(repeated - once, absl::ZeroDuration()) / repeats;
}

}  // namespace

Status ReportAttention(const StepTimer& timer, const std::vector<TimedAttention>& kernels,
                       bool shrinks, Report& report) {
  const std::string_view caveat = shrinks ? " (cut down, so the figures mean nothing)" : "";
  report.Heading(fmt::format("Attention and recurrent layers{}", caveat));
  std::map<std::string, std::vector<double>> ratios;
  std::string_view title;
  for (const TimedAttention& kernel : kernels) {
    if (std::exchange(title, kernel.title) != kernel.title) report.Line("  {}", title);
    const StatusOr<absl::Duration> time = TimeAttention(timer, shrinks ? CutDown(kernel) : kernel);
    if (!time.ok()) {
      RETURN_IF_ERROR(WithContext(report.Skip("  " + kernel.step.Name(), time.status()), title));
      continue;
    }
    const double milliseconds = absl::ToDoubleMilliseconds(*time);
    std::string comparison;
    if (kernel.reference_ms) {
      const double ratio = milliseconds / *kernel.reference_ms;
      ratios[(kernel.step.streams > 0 ? "decode " : "prefill ") + kernel.title].push_back(ratio);
      comparison = fmt::format("  {:.2f} x the reference's {:.4f} ms", ratio, *kernel.reference_ms);
    }
    report.Line("    {:<22} {:>10.4f} ms{}", kernel.step.Name(), milliseconds, comparison);
  }
  if (!ratios.empty()) {
    report.Heading(fmt::format("Least, median and most times the references{}", caveat));
  }
  for (const auto& [name, all] : ratios) report.Line("  {:<66} {} steps", name, Spread(all));
  return OkStatus();
}

}  // namespace rekindle::doctor
