// Packs 16-bit weights as they load, for --quantization. It needs no sample of activations.
#pragma once

#include "core/base/status.h"
#include "engine/program/program.h"
#include "engine/weight_data.h"
#include "engine/weights/packing/input_scales.h"
#include "engine/weights/quantization.h"

namespace rekindle {

// Returns the encoding that a weight is packed into. It is kFloat for a weight that is not packed.
Encoding EncodingOnLoad(const Weight& weight, QuantizeTo target);

// Packs the weights of one program. The results are the same on every machine and for any number of
// threads, because the model's digest covers only the checkpoint and kQuantizerVersion.
class Quantizer {
 public:
  explicit Quantizer(const Program& program) : input_scales_(program) {}

  // Turns `floats`, the kFloat data of the program's weight `id`, into `weight.encoding`. It fails
  // if a value that it would pack is not finite.
  //
  // Every weight must pass through here, even one that stays kFloat, because factors move from
  // norms into the matrices that follow them. That needs the largest weights to come first.
  StatusOr<WeightData> Quantize(WeightId id, const Weight& weight, const WeightData& floats);

 private:
  InputScales input_scales_;
};

// Raise this with any change to what Quantize() returns.
inline constexpr int kQuantizerVersion = 1;

}  // namespace rekindle
