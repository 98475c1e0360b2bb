#pragma once

#include <memory>
#include <vector>

#include "core/portable_constraint.h"
#include "frontend/grammar/automaton_pool.h"
#include "frontend/grammar/grammar.h"
#include "frontend/grammar/vocabulary_index.h"

namespace rekindle {

// Allows the tokens that keep an answer within `grammar`, and `stop_tokens` only where the text may
// end. There is at least one stop token. What it allows depends on nothing but the tokens so far,
// so a stream can resume anywhere.
//
// A constraint serves one stream and is cheap to make. Those of one `grammar` share their work
// through `pool`, which must outlive them. Automaton has the bounds past which Allow() fails.
std::shared_ptr<PortableConstraint> MakeGrammarConstraint(
    std::shared_ptr<const Grammar> grammar, std::shared_ptr<const VocabularyIndex> index,
    std::vector<Token> stop_tokens, AutomatonPool& pool = AutomatonPool::Shared());

// Gives `request` the constraint whose Encode() gave `encoded`. The grammar is kept in the shared
// GrammarRegistry, which may refuse it with kResourceExhausted.
Status RestoreGrammarConstraint(std::string_view encoded,
                                std::shared_ptr<const VocabularyIndex> index,
                                GenerateRequest& request);

}  // namespace rekindle
