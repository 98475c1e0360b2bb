#include "tools/doctor/product_timer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <variant>

#include "engine/bf16.h"
#include "engine/weights/load_model.h"

namespace rekindle::doctor {
namespace {

constexpr int kMostCopies = 6;
constexpr int kMostDecodes = 256;
// The products of a step are to take this many times as long as all else in it.
constexpr double kProductsToRest = 40;
constexpr int kMostProductsInStep = 192;

// Sets the first `marked` columns of each row to zero, but for a one at the row's number modulo
// `marked`. The rest of the row is cleared too if `clears_rest` is set.
void MarkRows(const Weight& weight, int marked, bool clears_rest, WeightData& data) {
  const uint16_t one = Bf16FromFloat(1);
  for (int row = 0; row < weight.rows; ++row) {
    std::byte* first = &data.values[sizeof one * row * weight.columns];
    std::memset(first, 0, sizeof one * (clears_rest ? weight.columns : marked));
    std::memcpy(first + sizeof one * (row % marked), &one, sizeof one);
  }
}

}  // namespace

StatusOr<ProductTimer> ProductTimer::Create(const StepTimer& timer, const ProductShape& shape,
                                            int64_t cache_bytes) {
  const bool has_experts = shape.kind == ProductKind::kExperts;
  const int period =
      has_experts ? (shape.experts + shape.chosen_experts - 1) / shape.chosen_experts : 1;
  ProductTimer result(timer);
  Program& program = result.inputs_.program = ProductProgram(shape, (64 / period + 1) * period);
  const auto first_timed = program.ops.end() - (has_experts ? 2 : 1);
  result.round_.assign(first_timed, program.ops.end());
  program.ops.erase(first_timed, program.ops.end());

  WeightData data;
  for (const Weight& weight : program.weights) {
    data = RandomWeightData(weight, 0);
    if (has_experts && weight.role == WeightRole::kEmbedding) MarkRows(weight, period, false, data);
    if (weight.role == WeightRole::kRouter) MarkRows(weight, period, true, data);
    ASSIGN_OR_RETURN(result.inputs_.weights.emplace_back(), timer.device.Upload(weight, data));
  }
  if (has_experts) return result;

  const Weight matrix = program.weights.back();
  auto linear = std::get<op::Linear>(result.round_.front());
  while (result.copies_ < kMostCopies && result.copies_ * WeightBytes(matrix) < 3 * cache_bytes) {
    ++result.copies_;
    ++linear.matrix;
    result.round_.emplace_back(linear);
    program.weights.push_back(matrix);
    ASSIGN_OR_RETURN(result.inputs_.weights.emplace_back(), timer.device.Upload(matrix, data));
  }
  return result;
}

Model ProductTimer::Repeated(int rounds) const {
  Model model = inputs_;
  std::vector<Op>& ops = model.program.ops;
  for (int i = 0; i < rounds; ++i) ops.insert(ops.end(), round_.begin(), round_.end());
  return model;
}

StatusOr<absl::Duration> ProductTimer::Time(int tokens) const {
  StepShape step =
      tokens <= kMostDecodes ? StepShape::Decode(tokens, 1) : StepShape::Prefill(tokens);
  step.counts_tokens = true;
  const StepTimer probe = {timer_.device, timer_.threads, timer_.min_time / 8};
  ASSIGN_OR_RETURN(const absl::Duration rest, probe.Time(inputs_, step));
  ASSIGN_OR_RETURN(const absl::Duration once, probe.Time(Repeated(1), step));
  // Noise can make a round seem to take no time. The division then gives infinity.
  const double wanted =
      kProductsToRest * absl::FDivDuration(rest, std::max(once - rest, absl::ZeroDuration()));
  const int most = timer_.min_time > absl::ZeroDuration() ? kMostProductsInStep / copies_ : 1;
  const auto rounds = static_cast<int>(std::clamp<double>(std::ceil(wanted), 1, most));
  ASSIGN_OR_RETURN(const absl::Duration time, timer_.Time(Repeated(rounds), step));
  return time / (rounds * copies_);
}

}  // namespace rekindle::doctor
