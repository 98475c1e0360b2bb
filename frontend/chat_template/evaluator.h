#pragma once

#include "core/base/status.h"
#include "frontend/chat_template/heap.h"
#include "frontend/chat_template/syntax.h"
#include "frontend/chat_template/value.h"

namespace rekindle::jinja {

// Runs a parsed template and returns the text that it writes. An error's message starts with "line
// N".
StatusOr<AuthoredText> Run(const Program& program, const Dict& variables, Heap& heap);

}  // namespace rekindle::jinja
