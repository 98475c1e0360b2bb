#pragma once

#include <memory>
#include <string_view>

#include "core/base/status.h"
#include "frontend/chat_template/syntax.h"

namespace rekindle::jinja {

// Parses a template. Returns kUnimplemented if it uses a feature that is not implemented, even in a
// branch that never runs, and kInvalidArgument for bad syntax. Both messages start with "line N".
StatusOr<std::unique_ptr<const Program>> Parse(std::string_view source);

}  // namespace rekindle::jinja
