#pragma once

#include <mutex>
#include <utility>

#include "core/base/event_loop.h"

namespace rekindle {

// The way to an executor for those who may outlive it, such as a thread stuck on a hung disk.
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
