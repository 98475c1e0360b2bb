#pragma once

#include <string>

#include "core/generator.h"

namespace rekindle {

// A constraint that can be sent to another process, which rebuilds it with the same tokenizer.
class PortableConstraint : public TokenConstraint {
 public:
  // Returns the bytes to send. They are never empty, and live as long as this constraint. The
  // choices of one request return the same string, so a call copies nothing. Thread-safe.
  virtual const std::string& Encode() const = 0;
};

}  // namespace rekindle
