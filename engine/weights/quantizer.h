// Packs 16-bit weights as they load, for --quantization. It needs no sample of activations.
#pragma once

#include "core/base/status.h"
#include "engine/program/weight.h"
#include "engine/weight_data.h"
#include "engine/weights/quantization.h"

namespace rekindle {

// Returns the encoding that a weight is packed into. It is kFloat for a weight that is left alone.
Encoding EncodingOnLoad(const Weight& weight, QuantizeTo target);

// Packs `floats`, which is kFloat data of the weight's shape, into the weight's encoding. The result
// is the same on every machine and for any number of threads, because the model's digest covers
// only the checkpoint and kQuantizerVersion. It fails if a value is not finite.
StatusOr<WeightData> Quantize(const Weight& weight, const WeightData& floats);

// Raise this with any change to what Quantize() returns.
inline constexpr int kQuantizerVersion = 1;

}  // namespace rekindle
