#include "frontend/grammar/automaton_pool.h"

#include <algorithm>

namespace rekindle {
namespace {

constexpr size_t kSharedPoolBytes = size_t{128} << 20;

}  // namespace

AutomatonPool::User::User(AutomatonPool& pool, const Grammar& grammar, const VocabularyIndex& index)
    : pool_(pool), key_(&grammar, &index) {
  const std::lock_guard lock(pool_.mutex_);
  ++pool_.entries_[key_].users;
}

AutomatonPool::User::~User() {
  std::vector<std::unique_ptr<TokenAutomaton>> dropped;
  const std::lock_guard lock(pool_.mutex_);
  Entry& entry = pool_.entries_.at(key_);
  if (--entry.users > 0) return;
  while (!entry.idle.empty()) dropped.push_back(pool_.TakeFrom(entry));
  pool_.entries_.erase(key_);
}

std::unique_ptr<TokenAutomaton> AutomatonPool::User::Take() {
  {
    const std::lock_guard lock(pool_.mutex_);
    if (Entry& entry = pool_.entries_.at(key_); !entry.idle.empty()) return pool_.TakeFrom(entry);
  }
  return std::make_unique<TokenAutomaton>(*key_.first, *key_.second);
}

void AutomatonPool::User::GiveBack(std::unique_ptr<TokenAutomaton> automaton) {
  std::vector<std::unique_ptr<TokenAutomaton>> dropped;
  const std::lock_guard lock(pool_.mutex_);
  Entry& entry = pool_.entries_.at(key_);
  entry.size_bytes += automaton->size_bytes();
  pool_.size_bytes_ += automaton->size_bytes();
  entry.idle.push_back(std::move(automaton));
  while (pool_.size_bytes_ > pool_.max_bytes_) {
    const auto largest = std::ranges::max_element(
        pool_.entries_, {}, [](const auto& keyed) { return keyed.second.size_bytes; });
    dropped.push_back(pool_.TakeFrom(largest->second));
  }
}

AutomatonPool& AutomatonPool::Shared() {
  // The pool is never destroyed, because threads may still use it while the process exits.
  static auto* const pool = new AutomatonPool(kSharedPoolBytes);
  return *pool;
}

size_t AutomatonPool::size_bytes() const {
  const std::lock_guard lock(mutex_);
  return size_bytes_;
}

std::unique_ptr<TokenAutomaton> AutomatonPool::TakeFrom(Entry& entry) {
  std::unique_ptr<TokenAutomaton> automaton = std::move(entry.idle.back());
  entry.idle.pop_back();
  entry.size_bytes -= automaton->size_bytes();
  size_bytes_ -= automaton->size_bytes();
  return automaton;
}

}  // namespace rekindle
