// Reads the configs of AWQ, GPTQ and auto-round. They share their fields, and let a pattern
// override any of them for some modules.
#include "engine/weights/formats/checkpoint_format.h"

namespace rekindle {
namespace {

using MatchFrom = CheckpointFormat::From;
using MatchTo = CheckpointFormat::To;

// Returns `scheme` with the settings that `json` states, or nothing if they leave a module plain.
std::optional<Scheme> ReadIntegerScheme(const JsonFields& json, Scheme scheme) {
  const char* bits_key = json.Has("w_bit") ? "w_bit" : "bits";
  const int bits = json.Int(bits_key, 1, 64).value_or(scheme.bits());
  if (bits >= 16) return std::nullopt;
  RefuseIfSet(json, {"adapter", "rotation", "rotation_config", "spinquant_config",
                     "hadamard_config", "transform_config", "super_bits"});
  ReadChoice(json, "pack_dtype", {"int32"});
  ReadChoice(json, "data_type", {"int", "int_sym", "int_asym", "rtn_int", "rtn_int_sym"});
  if (json.Int("act_bits", 1, 64).value_or(16) < 16)
    json.RefuseUnsupported("act_bits", "only 16 is");

  if (scheme.packing == Packing::kAwq && bits != 4) json.RefuseUnsupported(bits_key, "only 4 is");
  if (bits != 4 && bits != 8) json.RefuseUnsupported(bits_key, "only 4 and 8 are");
  scheme.format = bits == 8 ? WeightFormat::kInt8 : WeightFormat::kInt4;

  const char* group_key = json.Has("q_group_size") ? "q_group_size" : "group_size";
  if (const std::optional<int> group = json.Int(group_key, -1, kMaxGroupSize)) {
    if (group == 0) json.Reject(group_key, "must be positive, or -1 for a whole row");
    scheme.group_columns = std::max(*group, 0);
  }
  scheme.has_zeros = !json.Bool("sym").value_or(!scheme.has_zeros);
  if (scheme.packing == Packing::kAwq) {
    scheme.has_zeros = json.Bool("zero_point").value_or(scheme.has_zeros);
  }
  if (scheme.has_zeros && bits == 8) {
    json.RefuseUnsupported(json.Has("sym") ? "sym" : bits_key, "8-bit weights must be symmetric");
  }
  // With static groups, the order of quantising leaves no trace in the checkpoint.
  const bool has_static_groups = json.Bool("static_groups").value_or(false) ||
                                 json.Object("meta").Bool("static_groups").value_or(false);
  scheme.reorders_inputs = json.Bool("desc_act").value_or(scheme.reorders_inputs) &&
                           !has_static_groups && scheme.packing == Packing::kGptq &&
                           scheme.group_columns > 0;
  return scheme;
}

// Adds GPTQModel's overrides, whose keys are patterns. A pattern after "-:" leaves its modules
// plain, and wins over any other.
void AddDynamicRules(const JsonFields& json, const Scheme& base, CheckpointFormat& format) {
  const JsonFields rules = json.Object("dynamic");
  for (const bool is_plain : {true, false}) {
    for (const std::string& key : rules.Keys()) {
      if (key.starts_with("-:") != is_plain) continue;
      format.AddRegex(key.substr(is_plain || key.starts_with("+:") ? 2 : 0), MatchFrom::kStart,
                      MatchTo::kAnywhere,
                      is_plain ? std::nullopt : ReadIntegerScheme(rules.Object(key), base), json,
                      "dynamic");
    }
  }
}

// Adds auto-round's overrides. A module's own name wins over a pattern.
void AddExtraRules(const JsonFields& json, const Scheme& base, CheckpointFormat& format) {
  const JsonFields rules = json.Object("extra_config");
  for (const bool is_name : {true, false}) {
    for (const std::string& key : rules.Keys()) {
      if (IsModuleName(key) != is_name) continue;
      const std::optional<Scheme> scheme = ReadIntegerScheme(rules.Object(key), base);
      if (is_name) {
        format.AddText(key, MatchFrom::kStart, MatchTo::kEnd, scheme);
      } else {
        format.AddRegex(key, MatchFrom::kAnywhere, MatchTo::kAnywhere, scheme, json,
                        "extra_config");
      }
    }
  }
}

// `usual` has the settings that hold where the config states none.
CheckpointFormat ReadIntegerFormat(std::string name, const JsonFields& json, Scheme usual) {
  usual.format = WeightFormat::kInt4;
  usual.group_columns = 128;
  const std::optional<Scheme> base = ReadIntegerScheme(json, usual);
  const bool packs_logits = json.Bool("lm_head").value_or(false);
  CheckpointFormat format(std::move(name), {.dense = base,
                                            .experts = base,
                                            .logits = packs_logits ? base : std::nullopt,
                                            .unexpected = base});
  if (!base) json.RefuseUnsupported(json.Has("w_bit") ? "w_bit" : "bits", "only 4 and 8 are");
  format.AddPlainModules(json, "modules_to_not_convert");
  AddExtraRules(json, base.value_or(usual), format);
  AddDynamicRules(json, base.value_or(usual), format);
  return format;
}

}  // namespace

CheckpointFormat ReadAwqFormat(const JsonFields& json) {
  for (const char* key : {"version", "format", "checkpoint_format"})
    ReadChoice(json, key, {"gemm"});
  if (json.String("backend") == "llm-awq")
    json.RefuseUnsupported("backend", "use AutoAWQ's layout");
  return ReadIntegerFormat("AWQ", json, {.packing = Packing::kAwq, .has_zeros = true});
}

std::optional<std::string> ReadGptqVersion(const JsonFields& json) {
  const std::optional<std::string> older =
      ReadChoice(json, "checkpoint_format", {"gptq", "gptq_v2"});
  const std::optional<std::string> newer = ReadChoice(json, "format", {"gptq", "gptq_v2"});
  if (older && newer && older != newer) {
    json.Reject("format", fmt::format("contradicts checkpoint_format = \"{}\"", *older));
  }
  return older ? older : newer;
}

CheckpointFormat ReadGptqFormat(const JsonFields& json) {
  if (json.Bool("is_marlin_format").value_or(false)) {
    json.RefuseUnsupported("is_marlin_format", "only false is");
  }
  json.Require("bits");
  // The first version stores each zero point minus one.
  const int zero_offset = ReadGptqVersion(json) == "gptq_v2" ? 0 : 1;
  return ReadIntegerFormat("GPTQ", json, {.packing = Packing::kGptq, .zero_offset = zero_offset});
}

CheckpointFormat ReadAutoRoundFormat(const JsonFields& json) {
  json.Require("packing_format");
  const std::string packing =
      ReadChoice(json, "packing_format",
                 {"auto_round", "auto_round:gptqmodel", "auto_round:auto_gptq", "auto_round:gptq",
                  "auto_round:auto_awq", "auto_round:awq"})
          .value_or("");
  return ReadIntegerFormat("auto-round", json,
                           {.packing = packing.ends_with("awq") ? Packing::kAwq : Packing::kGptq,
                            .zero_offset = packing.ends_with("gptq") ? 1 : 0});
}

}  // namespace rekindle
