#pragma once

#include <string>

#include "core/generator.h"

namespace rekindle {

// A constraint that another process, which has the same tokenizer, can rebuild.
class PortableConstraint : public TokenConstraint {
 public:
  // The bytes are never empty, and live as long as this constraint. The choices of one request
  // return the same string, so a call copies nothing. Thread-safe.
  virtual const std::string& Encode() const = 0;
};

}  // namespace rekindle
