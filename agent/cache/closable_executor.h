#pragma once

#include <mutex>
#include <utility>

#include "core/base/event_loop.h"

namespace rekindle {

// Forwards tasks to another executor until it is closed. It lets a thread that may outlive that
// executor, such as one stuck on a hung disk, post safely. Thread-safe.
class ClosableExecutor final : public Executor {
 public:
  explicit ClosableExecutor(Executor& target) : target_(&target) {}

  void Post(Task task) override {
    const std::lock_guard lock(mutex_);
    if (target_ != nullptr) target_->Post(std::move(task));
  }

  // Tasks posted afterwards are destroyed without running.
  void Close() {
    const std::lock_guard lock(mutex_);
    target_ = nullptr;
  }

  bool closed() const {
    const std::lock_guard lock(mutex_);
    return target_ == nullptr;
  }

 private:
  mutable std::mutex mutex_;
  Executor* target_;
};

}  // namespace rekindle
