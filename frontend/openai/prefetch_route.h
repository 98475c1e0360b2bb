#pragma once

#include "core/model_catalog.h"
#include "frontend/openai/completion_request.h"
#include "frontend/server/api_call.h"

namespace rekindle::openai {

// Has what is cached of each prompt brought near an engine, and answers `call` with how much that
// is. Generates nothing. For the server's thread only.
void RunPrefetch(ApiCall call, CompletionRequest request, ModelBinding binding);

}  // namespace rekindle::openai
