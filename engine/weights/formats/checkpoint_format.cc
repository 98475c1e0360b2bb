#include "engine/weights/formats/checkpoint_format.h"

#include <fmt/format.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/sha256.h"

namespace rekindle {
namespace {

std::string SchemeText(const std::optional<Scheme>& scheme) {
  if (!scheme) return "plain";
  return fmt::format("{} {} {} {} {} {} {}", static_cast<int>(scheme->packing),
                     FormatName(scheme->format), scheme->group_columns, scheme->block_rows,
                     scheme->has_zeros, scheme->zero_offset, scheme->reorders_inputs);
}

}  // namespace

int CheckpointFormat::AddRule(std::string_view pattern, From from, To to,
                              const std::optional<Scheme>& scheme) {
  rules_text_ += fmt::format("{}:{} {} {} {};", pattern.size(), pattern, static_cast<int>(from),
                             static_cast<int>(to), SchemeText(scheme));
  schemes_.push_back(scheme);
  return static_cast<int>(schemes_.size()) - 1;
}

void CheckpointFormat::AddText(std::string_view text, From from, To to,
                               const std::optional<Scheme>& scheme) {
  patterns_.AddText(text, from, to, AddRule(text, from, to, scheme));
}

void CheckpointFormat::AddRegex(std::string_view regex, From from, To to,
                                const std::optional<Scheme>& scheme, const JsonFields& json,
                                const std::string& key) {
  const Status added = patterns_.AddRegex(regex, from, to, AddRule(regex, from, to, scheme));
  if (added.ok()) return;
  json.Reject(
      key, fmt::format("has the pattern {:.100}, which cannot be used: {}", regex, Message(added)));
}

void CheckpointFormat::AddPlainModules(const JsonFields& json, const std::string& key) {
  for (const std::string& pattern : json.Strings(key)) {
    if (IsModuleName(pattern)) {
      AddText(pattern, From::kStart, To::kDotOrEnd, std::nullopt);
      AddText(pattern, From::kAnywhere, To::kEnd, std::nullopt);
    } else {
      AddRegex(pattern, From::kStart, To::kDotOrEnd, std::nullopt, json, key);
    }
  }
}

StatusOr<std::optional<Scheme>> CheckpointFormat::SchemeOf(const Weight& weight,
                                                           std::span<const std::string> names,
                                                           MatchBudget& budget) const {
  int first = ModulePatterns::kNoMatch;
  for (const std::string& name : names) {
    const StatusOr<int> number = patterns_.FirstMatch(name, budget);
    if (!number.ok()) return WithContext(number.status(), "quantization_config, at " + name);
    first = std::min(first, *number);
  }
  // A pattern is meant for linear layers, even if it also matches the embedding table's name.
  if (weight.role == WeightRole::kEmbedding && !defaults_.embedding) return std::nullopt;
  if (first != ModulePatterns::kNoMatch) return schemes_[first];
  if (weight.role == WeightRole::kEmbedding) return defaults_.embedding;
  if (weight.role == WeightRole::kLogits) return defaults_.logits;
  return weight.experts > 0 ? defaults_.experts : defaults_.dense;
}

BodyName CheckpointFormat::BodyInRules(const Program& program) const {
  const BodyName body(program);
  return rules_text_.find(body.last_word()) == std::string::npos ? body.InMemory() : body;
}

bool CheckpointFormat::Uses(WeightFormat format) const {
  const auto has_it = [&](const std::optional<Scheme>& scheme) {
    return scheme && scheme->format == format;
  };
  return has_it(defaults_.experts) || std::ranges::any_of(schemes_, has_it);
}

std::string CheckpointFormat::Identity() const {
  Sha256 hash;
  for (const auto& scheme : {defaults_.dense, defaults_.experts, defaults_.logits,
                             defaults_.embedding, defaults_.unexpected}) {
    hash.AddField(SchemeText(scheme));
  }
  return hash.AddField(rules_text_).FinishHex();
}

std::optional<std::string> ReadChoice(const JsonFields& json, const std::string& key,
                                      std::initializer_list<std::string_view> supported) {
  std::optional<std::string> choice = json.String(key);
  if (!choice) return std::nullopt;
  absl::AsciiStrToLower(&*choice);
  if (std::ranges::count(supported, *choice) > 0) return choice;
  json.RefuseUnsupported(key, fmt::format("use one of: {}", fmt::join(supported, ", ")));
  return std::nullopt;
}

void ReadBlockShape(const JsonFields& json, const std::string& key, Scheme& scheme) {
  const std::vector<int64_t> block = json.Ints(key);
  if (block.size() != 2 || std::ranges::min(block) < 1 || std::ranges::max(block) > kMaxGroupSize) {
    json.Reject(key, "must be a block's rows and columns");
    return;
  }
  scheme.block_rows = static_cast<int>(block[0]);
  scheme.group_columns = static_cast<int>(block[1]);
}

void RefuseIfSet(const JsonFields& json, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!json.IsEmpty(key)) json.RefuseUnsupported(key, "use a checkpoint without it");
  }
}

}  // namespace rekindle
