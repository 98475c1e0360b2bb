#include "engine/check/product_check.h"

#include <cmath>
#include <cstring>
#include <memory>

#include "engine/check/reference.h"
#include "engine/tensor_elements.h"
#include "engine/weights/load_model.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

// It is odd, so that rows which are a power of two apart have different inputs.
constexpr int kProductVocab = 101;
constexpr int kTable = 0;
constexpr int kNormScale = 1;

// Turns an element of a random table into one of the three kinds of input.
float ProductInput(float random, int token, int column, int columns) {
  if (token == 7) return 0;
  if (token % 2 == 1) return std::ldexp(random, column / kPackedColumnMultiple * 3 % 5 / 2);
  // The share of zeros differs between tokens, so after the norm c does too.
  const float threshold = 0.1F * static_cast<float>(token % 7) / std::sqrt(1.0F * columns);
  return std::abs(random) < threshold ? 0 : std::copysign(1.0F, random);
}

WeightData ProductWeightData(const Program& program, WeightId id, uint64_t seed) {
  const Weight& weight = program.weights[id];
  WeightData data = RandomWeightData(weight, seed);
  if (id != kTable && id != kNormScale) return data;
  for (int i = 0; i < weight.elements(); ++i) {
    const float random = ReadFloat(data.type, data.values.data(), i);
    const uint16_t bits = Bf16FromFloat(
        id == kTable ? ProductInput(random, i / weight.columns, i % weight.columns, weight.columns)
                     : 1);
    std::memcpy(&data.values[i * sizeof bits], &bits, sizeof bits);
  }
  return data;
}

// The tokens count upwards through all steps, so two steps of one token get two kinds of input.
std::vector<Step> ProductSteps(const std::vector<int>& counts, int vocab, bool samples) {
  std::vector<Step> steps;
  Token next = 0;
  for (const int count : counts) {
    Step& step = steps.emplace_back();
    for (int i = 0; i < count; ++i) {
      if (i == 0 || samples) step.slices.emplace_back();
      Slice& slice = step.slices.back();
      if (slice.tokens.size() % kBlockTokens == 0) {
        slice.blocks.push_back(samples ? i : i / kBlockTokens);
      }
      slice.tokens.push_back(next++ % vocab);
      if (samples) slice.sample.emplace();
    }
  }
  return steps;
}

}  // namespace

Status CheckProduct(Device& device, const ProductCase& test, CheckedKernels& checked) {
  const Program program = ProductProgram(test.shape, kProductVocab);
  const std::unique_ptr<Device> host = NewReferenceDevice();
  Model model = {program, {}};
  Model reference = model;
  for (WeightId id = 0; id < std::ssize(program.weights); ++id) {
    const Weight& weight = program.weights[id];
    RETURN_IF_ERROR(CheckEncoding(weight));
    const WeightData data = ProductWeightData(program, id, test.seed);
    ASSIGN_OR_RETURN(model.weights.emplace_back(), device.Upload(weight, data));
    ASSIGN_OR_RETURN(reference.weights.emplace_back(), host->Upload(weight, data));
  }
  const bool samples = test.shape.kind == ProductKind::kLogits;
  // The norm is checked too, so that the reference multiplies the device's own inputs.
  return CheckModel(device, KvBlockFormat::kOpaque,
                    {.model = model,
                     .reference = reference,
                     .steps = ProductSteps(test.tokens, program.vocab, samples),
                     .spreads_work = test.spreads_work,
                     .first_checked = 1},
                    checked);
}

}  // namespace rekindle
