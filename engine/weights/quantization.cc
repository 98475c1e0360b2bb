#include "engine/weights/quantization.h"

#include "engine/weights/quantizer.h"

namespace rekindle {

StatusOr<Quantization> ReadQuantization(const JsonFields& config,
                                        const std::filesystem::path& /*folder*/,
                                        std::optional<QuantizeTo> on_load) {
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    if (config.Has(key)) config.RefuseUnsupported(key, "use the model's BF16, F16 or F32 weights");
  }
  RETURN_IF_ERROR(config.status());
  return Quantization{.on_load = on_load};
}

Status AssignEncodings(const Quantization& quantization, Program& program) {
  for (Weight& weight : program.weights) {
    if (quantization.on_load) weight.encoding = EncodingOnLoad(weight, *quantization.on_load);
  }
  return OkStatus();
}

std::string QuantizationName(const Quantization& quantization) {
  if (!quantization.on_load) return "none";
  return quantization.on_load == QuantizeTo::kFp8 ? "FP8, packed on load" : "INT4, packed on load";
}

std::string QuantizationIdentity(const Quantization& quantization) {
  if (!quantization.on_load) return "";
  return fmt::format(" {} by version {}", QuantizationName(quantization), kQuantizerVersion);
}

}  // namespace rekindle
