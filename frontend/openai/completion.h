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

// Runs a completion request: starts a generation for each choice, writes the response from their
// events, and counts the request in `metrics` and `log`. If the engines are unavailable before any
// choice has been accepted, and `start_over` is set, it calls that instead of responding.
//
// Call this only on the server's thread. `metrics` must stay valid until the server has stopped.
void RunCompletion(ApiCall call, CompletionRequest request, ModelBinding binding,
                   RequestMetrics& metrics, const std::shared_ptr<RequestLog>& log,
                   std::function<void()> start_over);

}  // namespace rekindle::openai
