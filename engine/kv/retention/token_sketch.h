#pragma once

#include <span>
#include <vector>

#include "core/token.h"
#include "engine/prefix_use.h"

namespace rekindle {

// Holds a model's token embeddings, folded into a few dimensions in a way that roughly keeps the
// angles between them. Pool() is thread-safe once all tokens have been added.
class TokenSketch {
 public:
  // Adds the model's embedding of the next token, starting with token 0.
  void AddToken(std::span<const float> embedding);

  // Returns the mean embedding of `tokens`, or of an evenly spaced sample if they are many. Each
  // token must have been added.
  PromptEmbedding MeanEmbedding(std::span<const Token> tokens) const;

 private:
  std::vector<PromptEmbedding> tokens_;
};

}  // namespace rekindle
