#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "engine/program/weight.h"
#include "engine/weights/formats/module_patterns.h"
#include "engine/weights/formats/scheme.h"
#include "engine/weights/formats/weight_names.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

// What a config says of a quantised checkpoint: the scheme that each module has. No scheme stands
// for plain floats. Thread-safe once it is built.
class CheckpointFormat {
 public:
  using From = ModulePatterns::From;
  using To = ModulePatterns::To;

  // The schemes of the modules that no rule names.
  struct Defaults {
    std::optional<Scheme> dense{};
    std::optional<Scheme> experts{};
    std::optional<Scheme> logits{};
    std::optional<Scheme> embedding{};
    // The scheme to try for a module that should be plain but is not. Tools name modules as their
    // version of transformers does, so a rule may go by a name that is not known here.
    std::optional<Scheme> unexpected{};
  };

  CheckpointFormat(std::string name, const Defaults& defaults)
      : name_(std::move(name)), defaults_(defaults) {}

  // These add a rule. The first one that matches a module applies to it. A regular expression that
  // cannot be compiled is recorded as a problem with the field `key` of `json`.
  void AddText(std::string_view text, From from, To to, const std::optional<Scheme>& scheme);
  void AddRegex(std::string_view regex, From from, To to, const std::optional<Scheme>& scheme,
                const JsonFields& json, const std::string& key);
  // Adds a list of modules that are left plain, and reads it as the transformers library does.
  void AddPlainModules(const JsonFields& json, const std::string& key);

  // Returns the scheme of a module of `weight`, which goes by any of `names`.
  StatusOr<std::optional<Scheme>> SchemeOf(const Weight& weight, std::span<const std::string> names,
                                           MatchBudget& budget) const;

  // Returns the name that the rules have for the body of `program`.
  BodyName BodyInRules(const Program& program) const;

  const std::string& name() const { return name_; }
  const Defaults& defaults() const { return defaults_; }
  // Returns whether any module may have this format.
  bool Uses(WeightFormat format) const;
  // Returns a text that differs for formats that read the same tensors differently.
  std::string Identity() const;

 private:
  int AddRule(std::string_view pattern, From from, To to, const std::optional<Scheme>& scheme);

  std::string name_;
  Defaults defaults_;
  ModulePatterns patterns_;
  std::vector<std::optional<Scheme>> schemes_;  // One for each number in `patterns_`.
  std::string rules_text_;
};

// These read the config of one `quant_method`, and record its problems in `json`.
CheckpointFormat ReadFp8Format(const JsonFields& json);
CheckpointFormat ReadMxfp4Format(const JsonFields& json);
CheckpointFormat ReadModelOptFormat(const JsonFields& json);
CheckpointFormat ReadCompressedTensorsFormat(const JsonFields& json);
CheckpointFormat ReadAwqFormat(const JsonFields& json);
CheckpointFormat ReadGptqFormat(const JsonFields& json);
CheckpointFormat ReadAutoRoundFormat(const JsonFields& json);

// Returns "gptq" or "gptq_v2" if a GPTQ config names its version.
std::optional<std::string> ReadGptqVersion(const JsonFields& json);

// The largest group or block that a config may state.
inline constexpr int kMaxGroupSize = 1 << 24;

// Returns a string field in lower case. It refuses one that is not among `supported`.
std::optional<std::string> ReadChoice(const JsonFields& json, const std::string& key,
                                      std::initializer_list<std::string_view> supported);
// Reads a field of [rows, columns] into `scheme`.
void ReadBlockShape(const JsonFields& json, const std::string& key, Scheme& scheme);
// Refuses those of `keys` that are set, as settings that change the result in an unknown way.
void RefuseIfSet(const JsonFields& json, std::initializer_list<const char*> keys);

}  // namespace rekindle
