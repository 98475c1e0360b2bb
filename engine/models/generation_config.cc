#include "engine/models/generation_config.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/file.h"
#include "engine/weights/model_file.h"

namespace rekindle {
namespace {

// Refuses the settings that transformers would apply to every answer and that are not implemented.
// Older files spell out the neutral values, which are accepted.
void RefuseOtherDecoding(const JsonFields& json) {
  constexpr std::string_view kAdvice = "remove it to serve the model without it";
  for (const char* key :
       {"bad_words_ids", "begin_suppress_tokens", "suppress_tokens",
        "exponential_decay_length_penalty", "forced_bos_token_id", "forced_eos_token_id",
        "sequence_bias", "stop_strings", "top_h", "watermarking_config"}) {
    if (!json.IsEmpty(key)) json.RefuseUnsupported(key, kAdvice);
  }
  for (const auto& [key, neutral] : {std::pair{"epsilon_cutoff", 0},
                                     {"eta_cutoff", 0},
                                     {"guidance_scale", 1},
                                     {"min_length", 0},
                                     {"min_new_tokens", 0},
                                     {"no_repeat_ngram_size", 0},
                                     {"num_beams", 1},
                                     {"typical_p", 1}}) {
    if (json.Number(key, 0, 1e9).value_or(neutral) != neutral) json.RefuseUnsupported(key, kAdvice);
  }
}

}  // namespace

// An id outside the vocabulary is never sampled, so it is left out.
void AddEndTokens(const JsonFields& json, ModelConfig& config) {
  std::set<Token> tokens(config.end_tokens.begin(), config.end_tokens.end());
  for (const int64_t id : json.Ints("eos_token_id")) {
    if (id >= 0 && id < config.program.vocab) tokens.insert(static_cast<Token>(id));
  }
  config.end_tokens.assign(tokens.begin(), tokens.end());
}

Status AddGenerationConfig(const std::filesystem::path& path, ModelConfig& config) {
  if (!ExistsOrIsSymlink(path)) return OkStatus();
  ASSIGN_OR_RETURN(const JsonFields json, JsonFields::Read(path));
  RefuseOtherDecoding(json);
  AddEndTokens(json, config);
  const auto read = [&](const std::string& key, double low, double high, float& setting) {
    setting = static_cast<float>(json.Number(key, low, high).value_or(setting));
  };
  SamplingParams& sampling = config.sampling_defaults;
  read("temperature", 0, 100, sampling.temperature);
  read("top_p", 0, 1, sampling.top_p);
  read("min_p", 0, 1, sampling.min_p);
  read("repetition_penalty", 0.01, 100, sampling.repetition_penalty);
  sampling.top_k = std::max(0, json.Int("top_k", -1, std::numeric_limits<int>::max()).value_or(0));
  return json.status();
}

}  // namespace rekindle
