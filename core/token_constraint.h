#pragma once

#include <cstdint>
#include <span>

#include "core/base/status.h"
#include "core/token.h"

namespace rekindle {

// Limits what one stream may generate. Thread-safe.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // Sets bit `t % 32` of `mask[t / 32]` for each token t that may follow `generated`. `mask`
  // arrives zeroed, and at least one bit must be set. Returns kInvalidArgument if the mask would
  // take more work or memory than one request may have. That error ends the stream, and no other
  // engine is tried.
  virtual Status Allow(std::span<const Token> generated, std::span<uint32_t> mask) = 0;
};

}  // namespace rekindle
