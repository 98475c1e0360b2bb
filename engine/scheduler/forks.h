// Asks running requests for checkpoints where other requests part from them. A model that is not
// plain can share a prefix only at a checkpoint, so without these, requests that arrive together
// would each compute their common system prompt.
#pragma once

#include "absl/container/node_hash_map.h"
#include "engine/scheduler/running_set.h"
#include "engine/scheduler/sequence.h"

namespace rekindle {

// Asks the running requests for the checkpoints that a request which has just arrived could use.
void AddForksFor(const Sequence& arrived, const RunningSet& running);

// Asks a request that has just been admitted for the checkpoints that the waiting ones could use.
// It also asks for the last one of its own prompt, which is not yet planned if its answer has
// begun.
void AddForksTo(Sequence& admitted, const absl::node_hash_map<RequestId, Sequence>& all);

}  // namespace rekindle
