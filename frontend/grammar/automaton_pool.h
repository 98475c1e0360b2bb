#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "frontend/grammar/token_automaton.h"

namespace rekindle {

// Keeps the automata that no thread is using, so that the streams of one grammar share the masks
// that they compute. A thread takes an automaton out for the length of one call, so no call waits
// for another. When the pool outgrows its size, it drops automata of the grammar that holds the
// most memory. That slows the grammar's streams down, but fails none. Thread-safe.
class AutomatonPool {
 private:
  using Key = std::pair<const Grammar*, const VocabularyIndex*>;

 public:
  // One stream's handle on the pool. A grammar's automata are freed when its last User is
  // destroyed.
  class User {
   public:
    // All three arguments must outlive this object.
    User(AutomatonPool& pool, const Grammar& grammar, const VocabularyIndex& index);
    User(const User&) = delete;
    User& operator=(const User&) = delete;
    ~User();

    // Returns an idle automaton, or a new one if none is idle. The caller need not give it back.
    std::unique_ptr<TokenAutomaton> Take();
    void GiveBack(std::unique_ptr<TokenAutomaton> automaton);

   private:
    AutomatonPool& pool_;
    const Key key_;
  };

  // Returns the pool that all the requests of this process share.
  static AutomatonPool& Shared();

  explicit AutomatonPool(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t size_bytes() const;

 private:
  struct Entry {
    int users = 0;
    std::vector<std::unique_ptr<TokenAutomaton>> idle;
    size_t size_bytes = 0;  // The total size of `idle`.
  };

  // The caller must hold `mutex_`, and should free the result after unlocking, because freeing an
  // automaton may take milliseconds.
  std::unique_ptr<TokenAutomaton> TakeFrom(Entry& entry);

  const size_t max_bytes_;
  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
  size_t size_bytes_ = 0;
};

}  // namespace rekindle
