#include "tools/doctor/step_time_fit.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace rekindle::doctor {
namespace {

// Returns each step's median time. The steps take turns, so that a brief disturbance spoils at most
// one sample of each, which does not move a median.
StatusOr<std::vector<double>> MedianSeconds(const StepTimer& timer, const Model& model,
                                            std::span<const StepShape> step_shapes) {
  constexpr int kRounds = 7;
  std::vector<std::array<double, kRounds>> seconds(step_shapes.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < step_shapes.size(); ++i) {
      ASSIGN_OR_RETURN(const absl::Duration time, timer.Time(model, step_shapes[i]));
      seconds[i][round] = absl::ToDoubleSeconds(time);
    }
  }
  std::vector<double> medians;
  for (std::array<double, kRounds>& rounds : seconds) {
    std::ranges::sort(rounds);
    medians.push_back(rounds[kRounds / 2]);
  }
  return medians;
}

}  // namespace

StatusOr<StepTiming> MeasureStepTiming(const StepTimer& timer, const Model& model,
                                       const TimingSizes& sizes) {
  const int slice = sizes.tokens / 16;
  enum Role { kOneDraw, kDecodes, kLateDecodes, kSlice, kLateSlice, kFirstPoint };
  // A decode is not its sequence's first token, so that it reads a state if the model has one.
  std::vector<StepShape> step_shapes = {StepShape::Prefill(sizes.streams),
                                        StepShape::Decode(sizes.streams, 2),
                                        StepShape::Decode(sizes.streams, sizes.context + 2),
                                        StepShape::Prefill(slice),
                                        {.prompt_tokens = slice, .prompt_position = sizes.context}};
  for (int tokens = 1; tokens <= sizes.tokens; tokens *= 2) {
    step_shapes.push_back(StepShape::Prefill(tokens));
  }
  const StepTimer in_turns = {timer.device, timer.threads, sizes.turn};
  ASSIGN_OR_RETURN(const std::vector<double> seconds, MedianSeconds(in_turns, model, step_shapes));
  const auto slope = [&](Role less, Role more, int64_t units) {
    return std::max(0.0, seconds[more] - seconds[less]) /
           static_cast<double>(std::max<int64_t>(units, 1));
  };
  const auto work = [&](int position, int tokens) {
    return StepWork().Add(position, tokens, AttentionWindow::Of(model.program.kv.shape()));
  };

  StepTiming timing;
  timing.draw_s = slope(kOneDraw, kDecodes, sizes.streams - 1);
  timing.decode_context_s = slope(
      kDecodes, kLateDecodes,
      sizes.streams * (work(sizes.context + 1, 1).decode_context - work(1, 1).decode_context));
  timing.prefill_pair_s = slope(
      kSlice, kLateSlice, work(sizes.context, slice).prefill_pairs - work(0, slice).prefill_pairs);
  double rest_s = 1e-6;  // A profile cannot express a shorter time.
  for (size_t i = kFirstPoint; i < step_shapes.size(); ++i) {
    const int tokens = step_shapes[i].prompt_tokens;
    const auto pairs = static_cast<double>(work(0, tokens).prefill_pairs);
    rest_s = std::max(rest_s, seconds[i] - timing.draw_s - timing.prefill_pair_s * pairs);
    timing.by_tokens[tokens] = rest_s;
  }
  return timing;
}

}  // namespace rekindle::doctor
