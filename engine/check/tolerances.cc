#include "engine/check/tolerances.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

namespace rekindle {
namespace {

// Rounding to BF16 errs by at most 2^-8 of a value, and no kernel rounds more than three times on
// the way to a result. The terms of a sum can cancel, so the tolerance applies to the value plus
// the row's RMS.
constexpr double kTolerance = 4.0 / 256;
// Scores and shares stay in FP32. This allows for a sum in another order, and for a GPU's fast
// exponential, with a wide margin.
constexpr double kRoutingTolerance = 1e-4;

// The rounding errors of a sum's terms are independent and bounded, so the chance that they add up
// to this many standard deviations is below 2 * exp(-18), even without kTolerance.
constexpr float kDeviations = 6;

// Returns the variance of the error in rounding to a multiple of `step`.
constexpr float RoundingVariance(float step) { return step * step / 12; }
// These are the largest distances between neighbouring numbers, relative to the numbers.
constexpr float kBf16Step = 0x1p-7F;
constexpr float kFp8Step = 0x1p-3F;
// How many operands of a chunked recurrence are rounded on the way to an output.
constexpr float kRecurrenceRoundings = 5;

// Numbers as the reference has them, and the variance of each one's error on a device.
struct Noisy {
  std::vector<float> values;
  std::vector<float> variances;
};

Noisy Exact(std::vector<float> values) {
  const size_t size = values.size();
  return {std::move(values), std::vector<float>(size)};
}

// Adds the errors of preparing one input row for a matrix of `format`. A row's largest element
// bounds the step of its bytes, however a device cuts the row into groups.
void AddInputRounding(std::span<const float> row, WeightFormat format, std::span<float> variances) {
  if (format == WeightFormat::kFloat) return;
  float largest = 0;
  for (const float x : row) largest = std::max(largest, std::abs(x));
  const bool survives =
      std::ranges::all_of(row, [&](float x) { return x == 0 || std::abs(x) == largest; });
  for (size_t i = 0; i < row.size(); ++i) {
    // Unpacking a weight to BF16 changes its term just as rounding the input would.
    variances[i] += RoundingVariance(kBf16Step * row[i]);
    if (survives) continue;
    variances[i] += RoundingVariance(largest / 127);
    if (format == WeightFormat::kFp8) variances[i] += RoundingVariance(kFp8Step * row[i]);
  }
}

// Bounds how fast an activation's output grows with its gate, as a multiple of the up. The gate of
// a squared ReLU is the up itself.
float SteepestSlope(const Activation& activation) {
  if (activation.kind == Activation::Kind::kGelu) return 1.13F;
  return activation.has_gate() ? 1.1F : 2;
}

// Follows the variances of rounding errors through an operation's products.
class Noise {
 public:
  Noise(const Model& model, ReferenceStep& step) : model_(model), step_(step) {}

  std::vector<float> Of(const op::Linear& op) {
    if (!IsPacked(op.matrix)) return {};
    std::vector<float> variances = Product(Exact(step_.values(op.in)), op.matrix, 0);
    for (float& variance : variances) variance *= op.scale * op.scale;
    return variances;
  }

  std::vector<float> Of(const op::GatedLinear& op) {
    if (!IsPacked(op.gate_up)) return {};
    return Gate(op.activation, step_.values(op.in), op.gate_up, std::nullopt, 0).variances;
  }

  std::vector<float> Of(const op::Experts& op) {
    const Weight& down = model_.program.weights[op.down];
    std::vector<float> variances(step_.values(op.out).size());
    for (int expert = 0; expert < down.experts; ++expert) {
      const ReferenceStep::ExpertRows taken = step_.RowsOfExpert(op, expert);
      Noisy gated = Gate(op.activation, taken.inputs, op.gate_up, op.gate_up_bias, expert);
      // The gate, what it gates and their product may each be stored in BF16.
      for (size_t i = 0; i < gated.values.size(); ++i) {
        gated.variances[i] += 3 * RoundingVariance(kBf16Step * gated.values[i]);
      }
      const std::vector<float> added = Product(std::move(gated), op.down, expert);
      for (size_t i = 0; i < added.size(); ++i) {
        const float share = taken.shares[i / down.rows];
        variances[taken.rows[i / down.rows] * down.rows + i % down.rows] +=
            share * share * added[i];
      }
    }
    return variances;
  }

  std::vector<float> Of(const op::DeltaRule& op) { return OfRecurrence(op.out); }
  std::vector<float> Of(const op::StateSpace& op) { return OfRecurrence(op.out); }

  template <typename Other>
  std::vector<float> Of(const Other& /*op*/) {
    return {};
  }

 private:
  bool IsPacked(WeightId weight) const {
    return model_.program.weights[weight].encoding.format != WeightFormat::kFloat;
  }

  // A chunked prefill rounds the operands of its products to BF16, so its errors go by the size of
  // a head's outputs, which differs widely between heads. A decode inherits them through the state.
  std::vector<float> OfRecurrence(ValueId out) {
    const std::vector<float>& values = step_.values(out);
    const size_t size = model_.program.kv.state.value_size;
    std::vector<float> largest(model_.program.kv.state.heads);  // The mean square in any row.
    for (size_t first = 0; first < values.size(); first += size) {
      const float* head = &values[first];
      float& most = largest[first / size % largest.size()];
      most = std::max(most,
                      std::inner_product(head, head + size, head, 0.0F) / static_cast<float>(size));
    }
    std::vector<float> variances(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      variances[i] =
          kRecurrenceRoundings * RoundingVariance(kBf16Step) * largest[i / size % largest.size()];
    }
    return variances;
  }

  // Returns the variances of in * matrix^T.
  std::vector<float> Product(Noisy in, WeightId id, int64_t expert) const {
    const Weight& weight = model_.program.weights[id];
    const size_t depth = weight.columns;
    const size_t tokens = in.values.size() / depth;
    for (size_t first = 0; first < in.values.size(); first += depth) {
      AddInputRounding({&in.values[first], depth}, weight.encoding.format,
                       {&in.variances[first], depth});
    }
    std::vector<float> variances(tokens * weight.rows);
    std::vector<float> squares(depth);
    for (int output = 0; output < weight.rows && tokens > 0; ++output) {
      ReadReferenceRow(model_, id, expert * weight.rows + output, squares);
      for (float& element : squares) element *= element;
      for (size_t token = 0; token < tokens; ++token) {
        variances[token * weight.rows + output] = std::transform_reduce(
            squares.begin(), squares.end(), &in.variances[token * depth], 0.0F);
      }
    }
    return variances;
  }

  Noisy Gate(const Activation& activation, const std::vector<float>& in, WeightId gate_up,
             std::optional<WeightId> bias, int expert) const {
    const std::vector<float> both = step_.Project(in, gate_up, bias, expert);
    const std::vector<float> noise = Product(Exact(in), gate_up, expert);
    const size_t columns = model_.program.weights[gate_up].rows;
    const size_t width = activation.has_gate() ? columns / 2 : columns;
    // The clamped activation multiplies its gate by one more than the up.
    const float offset = activation.kind == Activation::Kind::kClampedSilu ? 1 : 0;
    Noisy gated;
    for (size_t first = 0; first < both.size(); first += columns) {
      for (size_t gate = first, up = first + columns - width; gate < first + width; ++gate, ++up) {
        const float factor =
            activation.has_gate() ? Activate(activation, both[gate], 1 - offset) : 0;
        const float slope = SteepestSlope(activation) * (both[up] + offset);
        gated.values.push_back(Activate(activation, both[gate], both[up]));
        gated.variances.push_back(slope * slope * noise[gate] + factor * factor * noise[up] +
                                  noise[gate] * noise[up]);
      }
    }
    return gated;
  }

  const Model& model_;
  ReferenceStep& step_;
};

Status CheckChoice(std::span<const float> chosen, std::span<const float> scores) {
  std::vector<bool> is_chosen(scores.size());
  float previous = -1;
  for (const float expert : chosen) {
    if (!(expert > previous && expert < static_cast<float>(scores.size()))) {
      return Internal("expert {} does not exist, or is repeated or out of order", expert);
    }
    is_chosen[static_cast<size_t>(previous = expert)] = true;
  }
  for (const float number : chosen) {
    const auto expert = static_cast<size_t>(number);
    for (size_t other = 0; other < scores.size(); ++other) {
      const double lead = scores[other] - scores[expert];
      const bool is_better = lead > kRoutingTolerance * (1 + std::abs(scores[expert])) ||
                             (lead == 0 && other < expert);
      if (is_better && !is_chosen[other]) {
        return Internal("expert {} is chosen with the score {:.5}, but expert {} has {:.5}", expert,
                        scores[expert], other, scores[other]);
      }
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<double> CompareRow(std::span<const float> got, std::span<const float> wanted,
                            std::span<const float> slack) {
  double squares = 0;
  for (const float value : wanted) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(wanted.size()));
  double worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (got[i] == wanted[i]) continue;
    const double error = std::abs(got[i] - wanted[i]) / (kTolerance * (std::abs(wanted[i]) + rms) +
                                                         (slack.empty() ? 0 : slack[i]));
    if (!(error <= 1)) return Internal("element {} is {:.5}, not {:.5}", i, got[i], wanted[i]);
    worst = std::max(worst, error);
  }
  return worst;
}

StatusOr<double> CompareRouting(std::span<const float> got, std::span<const float> scores,
                                SharesOfChosen shares_of) {
  const std::span<const float> chosen = got.first(got.size() / 2);
  RETURN_IF_ERROR(CheckChoice(chosen, scores));
  const std::vector<float> wanted = shares_of(chosen);
  double worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const float share = got[chosen.size() + i];
    const double error = std::abs(share - wanted[i]) / kRoutingTolerance;
    if (!(error <= 1)) {
      return Internal("expert {} has the share {:.5}, not {:.5}", chosen[i], share, wanted[i]);
    }
    worst = std::max(worst, error);
  }
  return worst;
}

std::vector<float> ProductSlack(const Model& reference, ReferenceStep& step, const Op& op) {
  std::vector<float> slack =
      std::visit([&](const auto& known) { return Noise(reference, step).Of(known); }, op);
  for (float& element : slack) element = kDeviations * std::sqrt(element);
  return slack;
}

}  // namespace rekindle
