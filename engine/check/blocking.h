// Blocking forms of a backend's calls, for callers that have nothing else to do meanwhile.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/cache_shape.h"
#include "engine/backend.h"

namespace rekindle {

StatusOr<std::vector<SampledToken>> RunAndWait(Backend& backend, Step step);
Status CopyToHostAndWait(Backend& backend, BlockId block, std::span<std::byte> host);
Status CopyToDeviceAndWait(Backend& backend, std::span<const std::byte> host, BlockId block);

// Returns the pages that AssignPages() uses for a sequence of this many tokens.
int PagesOfSequence(const CacheShape& shape, int tokens);

// Fills the page lists of a slice that has its position and its tokens. The sequence keeps all its
// window blocks and updates its state in place. `page_of` gives the id of its nth page.
void AssignPages(const CacheShape& shape, Slice& slice,
                 const std::function<BlockId(int n)>& page_of = std::identity());

// Returns a step that gives the logits after each token of one sequence from `begin` to `end`. Each
// token is a slice of its own, and all slices share the pages from 0 on. With a state, only the
// reference can run such a step of several tokens.
Step StepOfEachToken(std::span<const Token> tokens, int begin, int end,
                     const CacheShape& shape = {});

}  // namespace rekindle
