// Blocking forms of a backend's calls, for callers that have nothing else to do meanwhile.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"

namespace rekindle {

StatusOr<std::vector<SampledToken>> RunAndWait(Backend& backend, Step step);
Status CopyToHostAndWait(Backend& backend, BlockId block, std::span<std::byte> host);
Status CopyToDeviceAndWait(Backend& backend, std::span<const std::byte> host, BlockId block);

// Returns a step that gives the logits after each token of one sequence from `begin` to `end`. Each
// token is a slice of its own, and all slices share the blocks from 0 on.
Step StepOfEachToken(std::span<const Token> tokens, int begin, int end);

}  // namespace rekindle
