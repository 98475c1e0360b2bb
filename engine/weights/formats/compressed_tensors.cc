// Reads the config of compressed-tensors, in which each group gives a scheme to a list of targets.
// A target is a module's name, a regular expression after "re:", or a class of modules.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "engine/weights/formats/checkpoint_format.h"

namespace rekindle {
namespace {

constexpr std::string_view kRegexPrefix = "re:";

// Any other field of `weights` could change what the tensors mean.
constexpr auto kKnownWeightFields = std::to_array<std::string_view>(
    {"num_bits", "type", "symmetric", "strategy", "group_size", "block_structure", "dynamic",
     "actorder", "scale_dtype", "zp_dtype", "observer", "observer_kwargs"});

void CheckCompression(const JsonFields& json) {
  ReadChoice(json, "format",
             {"float-quantized", "int-quantized", "naive-quantized", "pack-quantized",
              "mxfp4-pack-quantized", "mixed-precision", "dense"});
}

void ReadStrategy(const JsonFields& weights, Scheme& scheme) {
  const int group = weights.Int("group_size", -1, kMaxGroupSize).value_or(0);
  const char* implied = group == 0 ? "tensor" : "channel";
  const std::string strategy =
      ReadChoice(weights, "strategy", {"tensor", "channel", "group", "block"})
          .value_or(group > 0 ? "group" : implied);
  if (strategy == "tensor") scheme.block_rows = 0;
  if (strategy == "block") ReadBlockShape(weights, "block_structure", scheme);
  if ((strategy == "group") != (group > 0)) {
    weights.Reject("group_size", fmt::format("does not fit the strategy \"{}\"", strategy));
  }
  if (strategy == "group") scheme.group_columns = std::max(group, 0);
}

std::optional<Scheme> ReadGroupScheme(const JsonFields& group, const JsonFields& config) {
  using enum WeightFormat;
  CheckCompression(group);
  if (!group.Has("weights")) return std::nullopt;
  const JsonFields weights = group.Object("weights");
  for (const std::string& key : weights.Keys()) {
    if (std::ranges::count(kKnownWeightFields, key) == 0) RefuseIfSet(weights, {key.c_str()});
  }
  if (weights.Bool("dynamic").value_or(false))
    weights.RefuseUnsupported("dynamic", "only false is");
  const int bits = weights.Int("num_bits", 1, 64).value_or(8);
  if (bits != 4 && bits != 8) weights.RefuseUnsupported("num_bits", "only 4 and 8 are");

  Scheme scheme;
  if (ReadChoice(weights, "type", {"int", "float"}) == "float") {
    scheme.format = bits == 8 ? kFp8 : kMxfp4;
  } else {
    scheme.format = bits == 8 ? kInt8 : kInt4;
  }
  ReadStrategy(weights, scheme);
  if (scheme.format == kMxfp4 && (scheme.group_columns != 32 || scheme.block_rows != 1)) {
    weights.RefuseUnsupported("group_size", "4-bit floats must be MXFP4, in groups of 32");
  }
  scheme.has_zeros = !weights.Bool("symmetric").value_or(true);
  if (scheme.has_zeros && (scheme.format != kInt4 || scheme.block_rows != 1)) {
    weights.RefuseUnsupported("symmetric", "only INT4 by group or channel may have zero points");
  }
  // Older versions wrote a Boolean, whose true means "group".
  const std::string order =
      weights.IsBool("actorder")
          ? (weights.Bool("actorder") == true ? "group" : "")
          : ReadChoice(weights, "actorder", {"weight", "static", "group", "dynamic"}).value_or("");
  scheme.reorders_inputs = (order == "group" || order == "dynamic") && scheme.group_columns > 0;

  const std::string compression =
      group.String("format").value_or(config.String("format").value_or(""));
  const bool has_bytes =
      scheme.format == kFp8 || compression == "int-quantized" || compression == "naive-quantized";
  if (has_bytes && bits == 4) {
    weights.RefuseUnsupported("num_bits", "4-bit codes must be in the format pack-quantized");
  }
  scheme.packing = has_bytes ? Packing::kBytes : Packing::kRows;
  return scheme;
}

void AddTarget(const std::string& target, const std::optional<Scheme>& scheme,
               const JsonFields& json, const std::string& key, CheckpointFormat& format) {
  using To = CheckpointFormat::To;
  constexpr auto kStart = CheckpointFormat::From::kStart;
  if (target.starts_with(kRegexPrefix)) {
    format.AddRegex(target.substr(kRegexPrefix.size()), kStart, To::kAnywhere, scheme, json, key);
  } else {
    format.AddText(target, kStart, To::kEnd, scheme);
  }
}

}  // namespace

CheckpointFormat ReadCompressedTensorsFormat(const JsonFields& json) {
  CheckCompression(json);
  RefuseIfSet(json, {"transform_config"});
  // Sparse weights that are stored with all their zeros are ordinary ones.
  ReadChoice(json.Object("sparsity_config"), "format", {"dense"});
  json.Require("config_groups");

  // The library tries names first, and then regular expressions, each in alphabetical order.
  std::map<std::pair<bool, std::string>, std::optional<Scheme>> targets;
  CheckpointFormat::Defaults defaults;
  std::set<std::string_view> formats;
  const JsonFields groups = json.Object("config_groups");
  const std::vector<std::string> group_names = groups.Keys();
  for (const std::string& name : group_names) {
    const JsonFields group = groups.Object(name);
    const std::optional<Scheme> scheme = ReadGroupScheme(group, json);
    if (scheme) formats.insert(FormatName(scheme->format));
    if (group_names.size() == 1) defaults.unexpected = scheme;
    group.Require("targets");
    for (const std::string& target : group.Strings("targets")) {
      if (target == "Linear") defaults.dense = defaults.experts = defaults.logits = scheme;
      if (target == "Embedding") defaults.embedding = scheme;
      targets[{target.starts_with(kRegexPrefix), target}] = scheme;
    }
  }
  if (!defaults.unexpected) defaults.unexpected = defaults.dense;

  CheckpointFormat format(
      fmt::format("compressed-tensors{}{}", formats.empty() ? "" : " ", fmt::join(formats, ", ")),
      defaults);
  for (const std::string& target : json.Strings("ignore")) {
    AddTarget(target, std::nullopt, json, "ignore", format);
  }
  for (const auto& [target, scheme] : targets) {
    AddTarget(target.second, scheme, json, "config_groups", format);
  }
  return format;
}

}  // namespace rekindle
