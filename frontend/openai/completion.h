#pragma once

#include <functional>
#include <memory>

#include "core/model_catalog.h"
#include "frontend/conversation/served_model.h"
#include "frontend/openai/completion_request.h"
#include "frontend/server/api_call.h"
#include "frontend/server/request_log.h"
#include "frontend/server/request_metrics.h"

namespace rekindle::openai {

// Starts a generation for each choice, answers `call` from their events and counts it. But if no
// engine takes any of them, and there is a `start_over`, it only calls that. For the server's
// thread only. `metrics` must stay valid until the server has stopped.
void RunCompletion(ApiCall call, CompletionRequest request, ModelBinding binding,
                   RequestMetrics& metrics, const std::shared_ptr<RequestLog>& log,
                   std::function<void()> start_over);

}  // namespace rekindle::openai
