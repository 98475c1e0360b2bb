#include "net/cluster/token_count_outbox.h"

#include <utility>

#include "absl/random/random.h"

namespace rekindle::cluster {

void TokenCountOutbox::CountPrompt(const std::string& tenant, const Usage& usage) {
  const std::lock_guard lock(mutex_);
  gathering_.prompts.emplace_back(tenant, usage);
}

void TokenCountOutbox::CountOutput(const std::string& tenant, int64_t tokens) {
  const std::lock_guard lock(mutex_);
  gathering_.outputs[tenant] += tokens;
}

void TokenCountOutbox::Flush() {
  std::unique_lock lock(mutex_);
  if (gathering_.empty() || std::exchange(gathering_is_due_, true) || !on_due_) return;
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
  return gathering_is_due_;
}

bool TokenCountOutbox::empty() const {
  const std::lock_guard lock(mutex_);
  return gathering_.empty() && !unconfirmed_;
}

std::optional<Counts> TokenCountOutbox::Batch() {
  const std::lock_guard lock(mutex_);
  if (!unconfirmed_ && !gathering_.empty()) {
    thread_local absl::BitGen random;
    gathering_.id = absl::Uniform<uint64_t>(random);
    unconfirmed_ = std::exchange(gathering_, {});
    gathering_is_due_ = false;
  }
  return unconfirmed_;
}

void TokenCountOutbox::Confirm() {
  const std::lock_guard lock(mutex_);
  unconfirmed_.reset();
}

}  // namespace rekindle::cluster
