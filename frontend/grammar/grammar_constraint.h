#pragma once

#include <memory>
#include <vector>

#include "core/portable_constraint.h"
#include "frontend/grammar/automaton_pool.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/vocabulary_index.h"

namespace rekindle {

// Returns a constraint that allows only the tokens which keep an answer within `grammar`. It allows
// `stop_tokens`, of which there must be at least one, only where the text may end. What it allows
// depends only on the tokens generated so far, so a stream can resume on any engine.
//
// A constraint serves one stream, is cheap to make, and is thread-safe. The constraints of one
// `grammar` share their work through `pool`, which must outlive them. Allow() fails if it exceeds
// one of TokenAutomaton's limits.
std::shared_ptr<PortableConstraint> MakeGrammarConstraint(
    std::shared_ptr<const Grammar> grammar, std::shared_ptr<const VocabularyIndex> index,
    std::vector<Token> stop_tokens, AutomatonPool& pool = AutomatonPool::Shared());

// Rebuilds a constraint from the result of its Encode(), and sets it in `request`. The grammar is
// kept in the shared GrammarRegistry, which may refuse it with kResourceExhausted.
Status RestoreGrammarConstraint(std::string_view encoded,
                                std::shared_ptr<const VocabularyIndex> index,
                                GenerateRequest& request);

}  // namespace rekindle
