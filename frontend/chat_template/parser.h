#pragma once

#include <memory>
#include <string_view>

#include "core/base/status.h"
#include "frontend/chat_template/syntax.h"

namespace rekindle::jinja {

// Unimplemented for whatever we lack, even in a branch that never runs; InvalidArgument for bad
// syntax. Both start with "line N".
StatusOr<std::unique_ptr<const Program>> Parse(std::string_view source);

}  // namespace rekindle::jinja
