#include "net/cluster/token_count_outbox.h"

#include <utility>

#include "absl/random/random.h"

namespace rekindle::cluster {

void TokenCountOutbox::CountPrompt(const std::string& tenant, const Usage& usage) {
  const std::lock_guard lock(mutex_);
  pending_.prompts.emplace_back(tenant, usage);
}

void TokenCountOutbox::CountOutput(const std::string& tenant, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  pending_.outputs[tenant] += tokens;
}

void TokenCountOutbox::Flush() {
  std::unique_lock lock(mutex_);
  if (pending_.empty() || std::exchange(pending_is_due_, true) || !on_due_) return;
  const std::function<void()> on_due = on_due_;
  lock.unlock();
  on_due();
}

void TokenCountOutbox::SetOnDue(std::function<void()> on_due) {
  const std::lock_guard lock(mutex_);
  on_due_ = std::move(on_due);
}

bool TokenCountOutbox::is_due() const {
  const std::lock_guard lock(mutex_);
  return pending_is_due_;
}

bool TokenCountOutbox::empty() const {
  const std::lock_guard lock(mutex_);
  return pending_.empty() && !unconfirmed_;
}

std::optional<Counts> TokenCountOutbox::Batch() {
  const std::lock_guard lock(mutex_);
  if (!unconfirmed_ && !pending_.empty()) {
    thread_local absl::BitGen random;
    pending_.id = absl::Uniform<uint64_t>(random);
    unconfirmed_ = std::exchange(pending_, {});
    pending_is_due_ = false;
  }
  return unconfirmed_;
}

void TokenCountOutbox::Confirm() {
  const std::lock_guard lock(mutex_);
  unconfirmed_.reset();
}

}  // namespace rekindle::cluster
