#include "core/model_card.h"

#include <fmt/format.h>

#include "core/base/sha256.h"

namespace rekindle {

// The id hashes the values and not their wire form, so that two releases agree on it.
std::string ModelCard::Id() const {
  const SamplingParams& defaults = sampling_defaults;
  Sha256 hash;
  hash.AddField(digest).AddField(fmt::format("{} {} [{}] {:a} {:a} {} {:a} {:a}", max_model_len,
                                             vocab_size, fmt::join(end_tokens, " "),
                                             defaults.temperature, defaults.top_p, defaults.top_k,
                                             defaults.min_p, defaults.repetition_penalty));
  for (const auto& [name, text] : text_files) hash.AddField(name).AddField(text);
  return hash.FinishHex();
}

}  // namespace rekindle
