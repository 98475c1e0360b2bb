#include "engine/models/model_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "core/base/file.h"
#include "engine/models/families/families.h"
#include "engine/models/generation_config.h"
#include "engine/weights/json_fields.h"
#include "engine/weights/model_file.h"

namespace rekindle {
namespace {

// This is far above any real model, and keeps every sum of sizes within 64 bits.
constexpr double kMaxParameters = 1e16;

StatusOr<Family> ReadFamily(const JsonFields& json) {
  json.Require("model_type");
  const std::string model_type = json.String("model_type").value_or("");
  const auto* family = std::ranges::find(kFamilies, model_type, &Family::model_type);
  if (family == kFamilies.end()) {
    std::vector<std::string_view> types;
    for (const Family& known : kFamilies) types.push_back(known.model_type);
    json.RefuseUnsupported("model_type", fmt::format("use one of {}", fmt::join(types, ", ")));
    return json.status();
  }
  for (const std::string& architecture : json.Strings("architectures")) {
    if (absl::EqualsIgnoreCase(architecture, family->class_name)) continue;
    json.RefuseUnsupported("architectures",
                           fmt::format("it names {}, not {}", architecture, family->class_name));
  }
  return *family;
}

Status CheckParameterCount(const Program& program, const std::filesystem::path& path) {
  double parameters = 0;
  for (const Weight& weight : program.weights) parameters += static_cast<double>(weight.elements());
  if (parameters <= kMaxParameters) return OkStatus();
  return InvalidArgument("{}: its sizes imply {:.3g} parameters, but the limit is {:g}",
                         path.native(), parameters, kMaxParameters);
}

}  // namespace

StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& model,
                                      const ModelOptions& options) {
  std::error_code error;
  const bool is_file =
      model.extension() == ".json" && std::filesystem::is_regular_file(model, error);
  const std::filesystem::path path = is_file ? model : model / "config.json";
  // A config under another name has no companions, and nothing is found below a file.
  const std::filesystem::path folder =
      path.filename() == "config.json" && is_file ? model.parent_path() : model;
  if (!ExistsOrIsSymlink(path)) return MissingModelFile(folder, "config.json");
  ASSIGN_OR_RETURN(const JsonFields json, JsonFields::Read(path));
  ASSIGN_OR_RETURN(const Family family, ReadFamily(json));
  Architecture architecture = family.build(json);

  ModelConfig config;
  config.family = family.model_type;
  config.program = std::move(architecture.program);
  config.program.kv.set_type(options.kv_type);
  const int context = architecture.context_tokens;
  config.max_context_tokens =
      std::min(context, architecture.capped_context_tokens.value_or(context));
  if (config.max_context_tokens < context) config.uncapped_context_tokens = context;
  const JsonFields text = json.Object("text_config");
  AddEndTokens(json, config);
  AddEndTokens(text, config);
  RETURN_IF_ERROR(json.status());
  RETURN_IF_ERROR(CheckParameterCount(config.program, path));

  const bool is_nested = !json.Has("quantization_config") && text.Has("quantization_config");
  ASSIGN_OR_RETURN(config.quantization,
                   ReadQuantization(is_nested ? text : json, folder, options.quantize));
  RETURN_IF_ERROR(AssignEncodings(config.quantization, config.program));
  config.identity = architecture.identity + QuantizationIdentity(config.quantization);
  RETURN_IF_ERROR(AddGenerationConfig(folder / "generation_config.json", config));
  return config;
}

}  // namespace rekindle
