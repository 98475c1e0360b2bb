#pragma once

#include <span>
#include <vector>

#include "core/token.h"
#include "engine/prefix_use.h"

namespace rekindle {

// A model's token embeddings, folded into few dimensions so that angles are roughly kept.
class TokenSketch {
 public:
  // The model's embedding of the next token, starting with token 0.
  void AddToken(std::span<const float> embedding);

  // The mean over `tokens`, or over an even sample of many. Each has been added.
  PromptEmbedding Pool(std::span<const Token> tokens) const;

 private:
  std::vector<PromptEmbedding> tokens_;
};

}  // namespace rekindle
