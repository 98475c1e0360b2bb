#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/generator.h"
#include "core/token.h"

namespace rekindle {

// Everything that a frontend needs to know of a model. An agent sends it to controllers, which do
// not have the model's files.
struct ModelCard {
  // Two agents' cards have the same id only if a stream can move from one agent to the other.
  std::string Id() const;

  std::string digest;     // The digest of the weights and their config.
  int max_model_len = 0;  // The most tokens in a prompt and its answer together.
  int vocab_size = 0;
  std::vector<Token> end_tokens;
  // Only temperature, top_p, top_k, min_p and repetition_penalty are used.
  SamplingParams sampling_defaults;
  // The contents of the tokenizer's and the chat template's files, by file name.
  std::map<std::string, std::string> text_files;
};

}  // namespace rekindle
