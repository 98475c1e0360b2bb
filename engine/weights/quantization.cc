#include "engine/weights/quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "core/base/file.h"
#include "engine/weights/formats/checkpoint_format.h"
#include "engine/weights/formats/weight_names.h"
#include "engine/weights/quantizer.h"
#include "engine/weights/readers/join_rows.h"
#include "engine/weights/weight_values.h"

namespace rekindle {
namespace {

constexpr std::string_view kGptqFile = "quantize_config.json";

struct QuantMethod {
  std::string_view name;
  CheckpointFormat (*read)(const JsonFields&);
  std::string_view own_file{};  // Where older checkpoints declare it instead of in config.json.
};

constexpr std::array<QuantMethod, 7> kQuantMethods = {{
    {"fp8", ReadFp8Format},
    {"compressed-tensors", ReadCompressedTensorsFormat},
    {"modelopt", ReadModelOptFormat, "hf_quant_config.json"},
    {"gptq", ReadGptqFormat, kGptqFile},
    {"awq", ReadAwqFormat, "quant_config.json"},
    {"auto-round", ReadAutoRoundFormat},
    {"mxfp4", ReadMxfp4Format},
}};

using SharedFormat = std::shared_ptr<const CheckpointFormat>;

// `implied` is the method to assume if `json` names none.
StatusOr<SharedFormat> ReadFormat(const JsonFields& json, std::string_view implied) {
  if (implied.empty()) json.Require("quant_method");
  std::string name = json.String("quant_method").value_or(std::string(implied));
  absl::AsciiStrToLower(&name);
  std::ranges::replace(name, '_', '-');
  const auto method = std::ranges::find(kQuantMethods, name, &QuantMethod::name);
  if (method == kQuantMethods.end()) {
    std::vector<std::string_view> names;
    for (const QuantMethod& each : kQuantMethods) names.push_back(each.name);
    json.RefuseUnsupported("quant_method",
                           fmt::format("use the model's BF16, F16 or F32 weights, or one of: {}",
                                       fmt::join(names, ", ")));
    return json.status();
  }
  SharedFormat format = std::make_shared<CheckpointFormat>(method->read(json));
  RETURN_IF_ERROR(json.status());
  return format;
}

// The two versions of GPTQ have tensors of one shape that mean different things. So if the tool's
// own file names a version, config.json must not imply the other.
Status CheckGptqVersions(const JsonFields& json, const std::filesystem::path& own_file) {
  if (!ExistsOrIsSymlink(own_file)) return OkStatus();
  ASSIGN_OR_RETURN(const JsonFields own, JsonFields::Read(own_file));
  const std::string implied = ReadGptqVersion(json).value_or("gptq");
  const std::string named = ReadGptqVersion(own).value_or(implied);
  if (named == implied) return OkStatus();
  return InvalidArgument(
      "{} gives the format as {}, but the quantization_config of config.json implies {}; set its "
      "checkpoint_format to the right one",
      own_file.native(), named, implied);
}

StatusOr<SharedFormat> ReadDeclaredFormat(const JsonFields& config,
                                          const std::filesystem::path& folder) {
  // MLX writes this key, for a layout of its own.
  if (config.Has("quantization")) {
    config.RefuseUnsupported("quantization", "use the model's BF16, F16 or F32 weights");
    return config.status();
  }
  if (config.Has("quantization_config")) {
    const JsonFields json = config.Object("quantization_config");
    const bool is_modelopt = json.Object("producer").String("name") == "modelopt";
    ASSIGN_OR_RETURN(const SharedFormat format, ReadFormat(json, is_modelopt ? "modelopt" : ""));
    if (format->name() == "GPTQ") RETURN_IF_ERROR(CheckGptqVersions(json, folder / kGptqFile));
    return format;
  }
  if (config.Has("compression_config")) {
    return ReadFormat(config.Object("compression_config"), "compressed-tensors");
  }
  for (const QuantMethod& method : kQuantMethods) {
    if (method.own_file.empty() || !ExistsOrIsSymlink(folder / method.own_file)) continue;
    ASSIGN_OR_RETURN(const JsonFields json, JsonFields::Read(folder / method.own_file));
    return ReadFormat(json, method.name);
  }
  return SharedFormat();
}

StatusOr<Encoding> PredictEncoding(const CheckpointFormat& format, const Weight& weight,
                                   const BodyName& body, MatchBudget& budget) {
  if (weight.role == WeightRole::kVector || weight.role == WeightRole::kRouter) return Encoding{};
  const std::vector<TensorNames> namings = NamingsOf(weight, body);
  const TensorNames& parts =
      namings.front().size() < namings.back().size() ? namings.back() : namings.front();
  std::vector<Encoding> encodings;
  for (int expert = 0; expert < weight.matrices(); ++expert) {
    for (size_t index = 0; index < parts.size(); ++index) {
      ASSIGN_OR_RETURN(const std::optional<Scheme> scheme,
                       format.SchemeOf(weight, ModuleNames(namings, index, expert), budget));
      if (scheme) RETURN_IF_ERROR(CheckSchemeFits(parts[index], *scheme));
      Weight part = {.columns = weight.columns,
                     .encoding = scheme ? scheme->EncodingFor(weight.columns) : Encoding{},
                     .parts = {{NameForExpert(parts[index].name, expert)}}};
      if (const Status fit = CheckEncoding(part); !fit.ok()) {
        return WithContext(fit, "the quantization_config's group_size or block size");
      }
      part.encoding.reorders_inputs = scheme && scheme->reorders_inputs && part.groups() > 1;
      encodings.push_back(part.encoding);
    }
  }
  return JoinEncodings(weight, encodings);
}

}  // namespace

StatusOr<Quantization> ReadQuantization(const JsonFields& config,
                                        const std::filesystem::path& folder,
                                        std::optional<QuantizeTo> on_load) {
  ASSIGN_OR_RETURN(const SharedFormat format, ReadDeclaredFormat(config, folder));
  if (format == nullptr) return Quantization{.on_load = on_load};
  const bool wants_fp8 = on_load == QuantizeTo::kFp8;
  if (on_load && !format->Uses(wants_fp8 ? WeightFormat::kFp8 : WeightFormat::kInt4)) {
    return InvalidArgument(
        "--quantization {} needs a 16-bit checkpoint, but {} is already quantised, as {}; leave "
        "the flag out",
        wants_fp8 ? "fp8" : "int4", folder.native(), format->name());
  }
  return Quantization{.checkpoint = format};
}

Status AssignEncodings(const Quantization& quantization, Program& program) {
  for (Weight& weight : program.weights) {
    if (quantization.on_load) weight.encoding = EncodingOnLoad(weight, *quantization.on_load);
  }
  if (!quantization.checkpoint) return OkStatus();
  const CheckpointFormat& format = *quantization.checkpoint;
  const BodyName body = format.BodyInRules(program);
  MatchBudget budget;
  for (Weight& weight : program.weights) {
    ASSIGN_OR_RETURN(weight.encoding, PredictEncoding(format, weight, body, budget));
  }
  return OkStatus();
}

std::string QuantizationName(const Quantization& quantization) {
  if (quantization.checkpoint) return quantization.checkpoint->name();
  if (!quantization.on_load) return "none";
  return quantization.on_load == QuantizeTo::kFp8 ? "FP8, packed on load" : "INT4, packed on load";
}

std::string QuantizationIdentity(const Quantization& quantization) {
  if (quantization.checkpoint) return " " + quantization.checkpoint->Identity();
  if (!quantization.on_load) return "";
  return fmt::format(" {} by version {}", QuantizationName(quantization), kQuantizerVersion);
}

}  // namespace rekindle
