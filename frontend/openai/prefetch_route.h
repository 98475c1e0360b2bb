#pragma once

#include "core/model_catalog.h"
#include "frontend/openai/completion_request.h"
#include "frontend/server/api_call.h"

namespace rekindle::openai {

// Handles POST /v1/cache/prefetch. It asks the engines to load the cached prefix of each prompt
// from the slower tiers, generates nothing, and responds with the number of cached tokens. Call
// this only on the server's thread.
void RunPrefetch(ApiCall call, CompletionRequest request, ModelBinding binding);

}  // namespace rekindle::openai
