#include "engine/models/rope_config.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <string>

#include "engine/models/decoder_config.h"
#include "engine/models/rope.h"

namespace rekindle {
namespace {

constexpr double kMaxRopeFactor = 1e9;

double RequiredFactor(const JsonFields& rope, const std::string& key, double low) {
  rope.Require(key);
  return rope.Number(key, low, kMaxRopeFactor).value_or(1);
}

// Returns the context before the scaling. As in transformers, a value outside `rope` comes first.
int OriginalContext(const JsonFields& json, const JsonFields& rope, int context_tokens) {
  const std::string key = "original_max_position_embeddings";
  return (json.Has(key) ? json : rope).Int(key, 1, kMaxContext).value_or(context_tokens);
}

Llama3Scaling ReadLlama3Scaling(const JsonFields& rope, int original_context_tokens) {
  const Llama3Scaling scaling{.factor = RequiredFactor(rope, "factor", 1),
                              .low_frequency_turns = RequiredFactor(rope, "low_freq_factor", 0),
                              .high_frequency_turns = RequiredFactor(rope, "high_freq_factor", 0),
                              .original_context_tokens = original_context_tokens};
  if (scaling.high_frequency_turns <= scaling.low_frequency_turns) {
    rope.Reject("high_freq_factor", "must be above low_freq_factor");
  }
  return scaling;
}

YarnScaling ReadYarnScaling(const JsonFields& rope, int original_context_tokens,
                            int context_tokens) {
  YarnScaling yarn = {.original_context_tokens = original_context_tokens};
  yarn.factor = rope.IsNull("factor") ? 1.0 * context_tokens / original_context_tokens
                                      : RequiredFactor(rope, "factor", 1);
  // Transformers reads a 0 here as the default.
  const auto turns = [&](const std::string& key, double usual) {
    const double value = rope.Number(key, 0, kMaxRopeFactor).value_or(0);
    return value > 0 ? value : usual;
  };
  yarn.low_frequency_turns = turns("beta_slow", yarn.low_frequency_turns);
  yarn.high_frequency_turns = turns("beta_fast", yarn.high_frequency_turns);
  if (yarn.high_frequency_turns < yarn.low_frequency_turns) {
    rope.Reject("beta_fast", "must not be below beta_slow");
  }
  yarn.rounds_indices = rope.Bool("truncate").value_or(true);
  return yarn;
}

// Returns the factor by which YaRN lengthens a rotated vector.
double YarnMagnitude(const JsonFields& rope, double factor) {
  if (const auto given = rope.Number("attention_factor", 0.001, 1000)) return *given;
  const auto magnitude = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double above = rope.Number("mscale", 0, 1000).value_or(0);
  const double below = rope.Number("mscale_all_dim", 0, 1000).value_or(0);
  return above > 0 && below > 0 ? magnitude(above) / magnitude(below) : magnitude(1);
}

void RefuseOtherRopeKeys(const JsonFields& rope, const std::string& type, bool has_type) {
  std::set<std::string> known = {"rope_type", "type", "rope_theta", "partial_rotary_factor",
                                 "original_max_position_embeddings"};
  // These say which rotations go by an image's rows and columns. Text has one position for all.
  known.insert({"mrope_section", "mrope_interleaved"});
  if (has_type) known.insert({"factor", "low_freq_factor", "high_freq_factor"});
  if (type == "yarn") {
    // `finetuned` is left over from YaRN's own code, where it matters only to the dynamic form.
    known.insert({"attention_factor", "beta_fast", "beta_slow", "finetuned", "mscale",
                  "mscale_all_dim", "truncate"});
  }
  for (const std::string& key : rope.Keys()) {
    if (known.contains(key)) continue;
    rope.RefuseUnsupported(key, has_type ? fmt::format("rope_type {} has no such setting", type)
                                         : "a scaling needs a rope_type");
  }
}

}  // namespace

RopeConfig ReadRopeConfig(const JsonFields& json, int head_size, int context_tokens,
                          double default_theta, std::optional<double> default_rotated_share) {
  // Transformers 4 writes rope_theta and rope_scaling; 5 writes both into rope_parameters.
  const JsonFields old_style = json.Object("rope_scaling");
  const JsonFields rope = old_style.Keys().empty() ? json.Object("rope_parameters") : old_style;
  const std::string type_key = rope.Has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.String(type_key).value_or("default");
  const JsonFields& theta_holder = rope.Has("rope_theta") ? rope : json;
  const double theta = theta_holder.Number("rope_theta", 1, 1e30).value_or(default_theta);

  RopeConfig config;
  RopeScaling scaling;
  double longest = context_tokens;
  if (type == "llama3") {
    scaling = ReadLlama3Scaling(rope, OriginalContext(json, rope, context_tokens));
  } else if (type == "yarn") {
    const YarnScaling yarn =
        ReadYarnScaling(rope, OriginalContext(json, rope, context_tokens), context_tokens);
    if (theta == 1) theta_holder.Reject("rope_theta", "must be above 1 with YaRN");
    scaling = yarn;
    config.attention_scale = static_cast<float>(std::pow(YarnMagnitude(rope, yarn.factor), 2));
    // Qwen tells users to add YaRN to a config without changing max_position_embeddings.
    longest = std::max(longest, yarn.factor * yarn.original_context_tokens);
  } else if (type == "linear") {
    const double factor = RequiredFactor(rope, "factor", 1);
    scaling = LinearScaling{factor};
    longest *= factor;
  } else if (type == "dynamic") {
    // It changes nothing up to max_position_embeddings. Beyond that, the frequencies depend on the
    // length of the whole sequence, which no cached key could follow, so the context ends there.
    RequiredFactor(rope, "factor", 1);
  } else if (type != "default") {
    rope.RefuseUnsupported(type_key, "only default, linear, dynamic, llama3 and yarn are");
  }
  double share = default_rotated_share.value_or(1);
  for (const JsonFields& holder : {json, rope}) {
    share = holder.Number("partial_rotary_factor", 0, 1).value_or(share);
    if (share != 1 && !default_rotated_share) {
      holder.RefuseUnsupported("partial_rotary_factor", "only whole heads are rotated");
    }
  }
  int rotated = static_cast<int>(head_size * share);
  if (rotated % 16 != 0 || rotated == 0) {
    rope.RefuseUnsupported(
        "partial_rotary_factor",
        fmt::format("it rotates {} of a head's {} elements, which is not a multiple of 16", rotated,
                    head_size));
    rotated = head_size;
  }
  // The lengthening is folded into the scale of the scores, which is right only for a whole head.
  if (rotated < head_size && config.attention_scale != 1) {
    rope.RefuseUnsupported(type_key, "YaRN needs whole heads to be rotated");
  }
  RefuseOtherRopeKeys(rope, type, rope.Has(type_key));
  config.frequencies = RopeFrequencies(rotated, theta, scaling);
  config.context_tokens = static_cast<int>(std::min<double>(std::round(longest), kMaxContext));
  return config;
}

}  // namespace rekindle
