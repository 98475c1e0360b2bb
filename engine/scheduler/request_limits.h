// The limits that an engine's model and memory put on a request.
#pragma once

#include "core/base/status.h"
#include "core/generator.h"
#include "engine/scheduler/scheduler_options.h"

namespace rekindle {

// Fails if the request names a token outside the vocabulary, or leaves no room for an answer in the
// model's context or in the KV pool.
Status CheckRequestLimits(const GenerateRequest& request, const SchedulerOptions& options);

// Returns the number of tokens, prompt included, at which the request ends with kLength.
int MaxSequenceSize(const GenerateRequest& request, const SchedulerOptions& options);

}  // namespace rekindle
