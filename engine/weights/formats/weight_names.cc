#include "engine/weights/formats/weight_names.h"

#include <fmt/core.h>

#include <algorithm>

namespace rekindle {
namespace {

TensorNames SplitExperts(const Weight& weight, std::string_view prefix) {
  const auto part = [&](std::string_view projection, int rows) {
    return WeightPart{fmt::format("{}{}.{}.weight", prefix, kExpertPlaceholder, projection), rows};
  };
  if (weight.role != WeightRole::kGateUp) {
    return {part(weight.fused_name.substr(weight.fused_name.rfind('.') + 1), weight.rows)};
  }
  return {part("gate_proj", weight.rows / 2), part("up_proj", weight.rows / 2)};
}

std::vector<TensorNames> PublishedNamings(const Weight& weight) {
  std::vector<TensorNames> namings = {weight.parts};
  if (weight.fused_name.empty()) return namings;
  namings.push_back({{weight.fused_name, weight.rows}});
  if (weight.experts == 0) return namings;
  // On saving, transformers may give the module that owns the experts its published name again.
  const std::string owner = weight.fused_name.substr(0, weight.fused_name.rfind('.') + 1);
  namings.push_back(SplitExperts(weight, owner));
  const size_t number_at = weight.name().find(kExpertPlaceholder);
  if (number_at != std::string::npos && !weight.name().starts_with(owner)) {
    namings.push_back(SplitExperts(weight, weight.name().substr(0, number_at)));
  }
  return namings;
}

}  // namespace

BodyName::BodyName(const Program& program) {
  const auto table = std::ranges::find(program.weights, WeightRole::kEmbedding, &Weight::role);
  const std::string module = table == program.weights.end() ? "" : ModuleOf(table->name());
  used_ = published_ = module.substr(0, module.rfind('.') + 1);
}

std::string_view BodyName::last_word() const {
  const std::string_view words = std::string_view(published_).substr(0, published_.size() - 1);
  return words.substr(words.rfind('.') + 1);
}

BodyName BodyName::InMemory() const {
  BodyName body = *this;
  if (!published_.empty()) body.used_ = "model.";
  return body;
}

std::string BodyName::Apply(const std::string& tensor) const {
  return tensor.starts_with(published_) ? used_ + tensor.substr(published_.size()) : tensor;
}

std::vector<TensorNames> NamingsOf(const Weight& weight, const BodyName& body) {
  std::vector<TensorNames> namings = PublishedNamings(weight);
  for (TensorNames& naming : namings) {
    for (WeightPart& part : naming) part.name = body.Apply(part.name);
  }
  return namings;
}

Status CheckSchemeFits(const WeightPart& part, const Scheme& scheme) {
  if (!part.is_transposed || scheme.packing == Packing::kBlocks) return OkStatus();
  return Unimplemented("{} is quantised to {}, but only quant_method mxfp4 is supported for it",
                       part.name, FormatName(scheme.format));
}

std::string NameForExpert(const std::string& name, int expert) {
  const size_t at = name.find(kExpertPlaceholder);
  if (at == std::string::npos) return name;
  return std::string(name).replace(at, kExpertPlaceholder.size(), std::to_string(expert));
}

std::string ModuleOf(std::string_view tensor) {
  constexpr std::string_view kSuffix = ".weight";
  if (tensor.ends_with(kSuffix)) tensor.remove_suffix(kSuffix.size());
  return std::string(tensor);
}

std::vector<std::string> ModuleNames(const std::vector<TensorNames>& namings, size_t part,
                                     int expert) {
  std::vector<std::string> names;
  for (const TensorNames& naming : namings) {
    std::string name =
        ModuleOf(NameForExpert(naming[std::min(part, naming.size() - 1)].name, expert));
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace rekindle
