#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "frontend/grammar/token_automaton.h"

namespace rekindle {

// Keeps the automata that no thread is using, so that the streams of one grammar share what they
// compute. A thread takes one out for a call, so no call waits for another. Past its size the pool
// drops the largest automata, which makes their own streams slower and fails none. Thread-safe.
class AutomatonPool {
 private:
  using Key = std::pair<const Grammar*, const VocabularyIndex*>;

 public:
  // One stream's use of the pool. A grammar's automata are freed with its last user.
  class User {
   public:
    // All three must outlive this.
    User(AutomatonPool& pool, const Grammar& grammar, const VocabularyIndex& index);
    User(const User&) = delete;
    User& operator=(const User&) = delete;
    ~User();

    // Makes a new automaton if none is idle. It need not be given back.
    std::unique_ptr<TokenAutomaton> Take();
    void GiveBack(std::unique_ptr<TokenAutomaton> automaton);

   private:
    AutomatonPool& pool_;
    const Key key_;
  };

  // The pool of all the requests in this process.
  static AutomatonPool& Shared();

  explicit AutomatonPool(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t size_bytes() const;

 private:
  struct Entry {
    int users = 0;
    std::vector<std::unique_ptr<TokenAutomaton>> idle;
    size_t size_bytes = 0;  // Of `idle`.
  };

  // Needs `mutex_`. The caller frees the result after unlocking, as that may take milliseconds.
  std::unique_ptr<TokenAutomaton> TakeFrom(Entry& entry);

  const size_t max_bytes_;
  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
  size_t size_bytes_ = 0;
};

}  // namespace rekindle
