// Reads the configs of the formats whose codes are floating-point numbers, apart from those of
// compressed-tensors.
#include "absl/strings/str_replace.h"
#include "engine/weights/formats/checkpoint_format.h"

namespace rekindle {
namespace {

constexpr Scheme kFp8PerTensor = {.block_rows = 0};

Scheme ReadModelOptScheme(const JsonFields& json) {
  json.Require("quant_algo");
  const std::optional<std::string> algorithm =
      ReadChoice(json, "quant_algo", {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo"});
  if (algorithm != "fp8_pb_wo") return algorithm == "fp8" ? kFp8PerTensor : Scheme{};
  const int side = json.Int("group_size", 1, kMaxGroupSize).value_or(128);
  return {.group_columns = side, .block_rows = side};
}

}  // namespace

CheckpointFormat ReadFp8Format(const JsonFields& json) {
  ReadChoice(json, "fmt", {"e4m3", "float8_e4m3fn"});
  ReadChoice(json, "expert_dtype", {"fp8"});
  ReadChoice(json, "scale_fmt", {"float", "ue8m0"});
  ReadChoice(json, "activation_scheme", {"dynamic", "static"});
  Scheme scheme = kFp8PerTensor;
  const bool has_blocks = json.Has("weight_block_size");
  if (has_blocks) ReadBlockShape(json, "weight_block_size", scheme);
  scheme.has_inverse_name = has_blocks;
  CheckpointFormat format(has_blocks ? "block FP8" : "FP8",
                          {.dense = scheme, .experts = scheme, .unexpected = scheme});
  format.AddPlainModules(json, "modules_to_not_convert");
  format.AddPlainModules(json, "ignored_layers");
  return format;
}

CheckpointFormat ReadMxfp4Format(const JsonFields& json) {
  const Scheme scheme = {Packing::kBlocks, WeightFormat::kMxfp4, 32};
  CheckpointFormat format("MXFP4", {.experts = scheme, .unexpected = scheme});
  format.AddPlainModules(json, "modules_to_not_convert");
  return format;
}

CheckpointFormat ReadModelOptFormat(const JsonFields& json) {
  // hf_quant_config.json nests the settings, and config.json usually does not.
  const JsonFields settings = json.Has("quantization") ? json.Object("quantization") : json;
  const bool is_mixed = settings.String("quant_algo") == "MIXED_PRECISION";
  std::optional<Scheme> scheme;
  if (!is_mixed) scheme = ReadModelOptScheme(settings);
  CheckpointFormat format(
      "ModelOpt FP8", {.dense = scheme, .experts = scheme, .logits = scheme, .unexpected = scheme});
  for (const char* key : {"exclude_modules", "ignore"}) {
    for (const std::string& wildcards : settings.Strings(key)) {
      format.AddRegex(absl::StrReplaceAll(wildcards, {{".", "\\."}, {"*", ".*"}}),
                      CheckpointFormat::From::kStart, CheckpointFormat::To::kDotOrEnd, std::nullopt,
                      settings, key);
    }
  }
  if (is_mixed) settings.Require("quantized_layers");
  const JsonFields layers = settings.Object("quantized_layers");
  for (const std::string& module : layers.Keys()) {
    format.AddText(module, CheckpointFormat::From::kStart, CheckpointFormat::To::kDotOrEnd,
                   ReadModelOptScheme(layers.Object(module)));
  }
  return format;
}

}  // namespace rekindle
