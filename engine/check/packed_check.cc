#include "engine/check/packed_check.h"

#include <array>
#include <vector>

#include "engine/check/product_check.h"

namespace rekindle {
namespace {

// Returns encodings with large, small and middling groups, which between them have every option.
std::array<Encoding, 3> EncodingsToCheck(WeightFormat format) {
  switch (format) {
    case WeightFormat::kFloat:
      return {};
    case WeightFormat::kMxfp4:
      return {{{format, 32}, {format, 32}, {format, 32}}};
    case WeightFormat::kInt4:
      return {{{format, 128}, {format, 32, true}, {format, 64, true, true}}};
    case WeightFormat::kFp8:
      return {{{format, 128}, {format, 32}, {format, kWholeRow}}};
    case WeightFormat::kInt8:
      return {{{format, kWholeRow}, {format, 32}, {format, 64, false, true}}};
  }
  return {};
}

// Returns enough columns for a GPU's pipeline to wrap around. They end in half a block of 128,
// unless the large groups must divide them.
int LongRow(WeightFormat format) { return format == WeightFormat::kInt4 ? 640 : 576; }

// Returns a step of prompts, and then a decode step that a CUDA graph would have to pad.
std::vector<Step> PromptsAndDecodes(int vocab) {
  const auto slice = [&](int sequence, int position, int tokens) {
    return SliceOf(sequence, position, tokens, vocab, true);
  };
  return {{{}, {slice(0, 0, 3), slice(1, 0, 1), slice(2, 0, 1), slice(3, 0, 1)}},
          {{}, {slice(2, 1, 1), slice(0, 3, 1), slice(1, 1, 1)}}};
}

}  // namespace

// A GPU takes tokens in tiles of 16, 64 and 128, and has separate code for a tile that is at most
// half full. If it spreads its work, it cuts a row of 2,048 columns into ranges.
Status CheckPackedKernels(Device& device, KvBlockFormat kv_format, KvType kv_type,
                          WeightFormat format, CheckedKernels& checked) {
  using enum ProductKind;
  const auto [large, small, middling] = EncodingsToCheck(format);
  const ProductCase products[] = {
      {{kLinear, LongRow(format), 40, large, true}, {1, 1, 13, 29, 50, 131}, false, 0},
      {{kGated, 160, 136, small}, {3, 13, 29, 69}, false, 1},
      {{kLinear, 2048, 24, large, true}, {2}, true, 1},
      {{kGated, 2048, 8, middling}, {2, 19}, true, 0},
      {{kLogits, 192, 77, middling}, {3, 18}, true, 1}};
  for (const ProductCase& test : products) RETURN_IF_ERROR(CheckProduct(device, test, checked));

  ExampleShape shape = OneLayerShape(64, 64, 1, 1, 64, 45);
  shape.kv_type = kv_type;
  shape.scaled = shape.tied_embeddings = true;
  shape.matrices = large;
  shape.tables = small;
  return CheckForward(device, kv_format, {shape, PromptsAndDecodes(shape.vocab)}, checked);
}

// The size of a GPU's tiles follows from the tokens that an expert gets on average.
Status CheckExpertKernels(Device& device, KvBlockFormat kv_format, KvType kv_type,
                          WeightFormat format, CheckedKernels& checked) {
  using enum ProductKind;
  const auto [large, small, middling] = EncodingsToCheck(format);
  const ProductCase products[] = {
      {{kExperts, LongRow(format), 32, large, false, 3, 2}, {1, 1, 12, 48, 110}, false, 0},
      {{kExperts, 96, 32, small, false, 35, 9, false}, {1, 1, 31}, true, 1},
      {{kExperts, 2048, 64, middling, false, 2, 1}, {3}, true, 0}};
  for (const ProductCase& test : products) RETURN_IF_ERROR(CheckProduct(device, test, checked));

  ExampleShape shape = OneLayerShape(64, 32, 1, 1, 64, 45);
  shape.kv_type = kv_type;
  shape.experts = 5;
  shape.chosen_experts = 2;
  shape.expert_width = 32;
  shape.matrices = small;
  return CheckForward(device, kv_format,
                      {shape, PromptsAndDecodes(shape.vocab), op::Experts::kName}, checked);
}

}  // namespace rekindle
