#include "core/base/event_loop.h"

#include <pthread.h>

#include <utility>

#include "core/base/clock.h"

namespace rekindle {

EventLoop::EventLoop(const std::string& name) : thread_([this] { Run(); }) {
  pthread_setname_np(thread_.native_handle(), name.substr(0, 15).c_str());
}

void EventLoop::Post(Task task) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  wake_.notify_one();
}

void EventLoop::PostAfter(absl::Duration delay, Task task) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  timers_.emplace(MonotonicNow() + delay, std::move(task));
  wake_.notify_one();
}

void EventLoop::Stop() {
  std::multimap<absl::Time, Task> dropped;  // Destroyed outside the lock: a destructor may post.
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    dropped.swap(timers_);
    wake_.notify_one();
  }
  dropped.clear();
  if (thread_.joinable()) thread_.join();
}

void EventLoop::Run() {
  while (Task task = Next()) task();
}

Task EventLoop::Next() {
  std::unique_lock lock(mutex_);
  for (;;) {
    const absl::Time now = MonotonicNow();
    while (!timers_.empty() && timers_.begin()->first <= now) {
      tasks_.push_back(std::move(timers_.extract(timers_.begin()).mapped()));
    }
    if (!tasks_.empty()) {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      return task;
    }
    if (stopping_) {
      stopped_ = true;
      return nullptr;
    }
    if (timers_.empty()) {
      wake_.wait(lock);
    } else {
      wake_.wait_for(lock, absl::ToChronoNanoseconds(timers_.begin()->first - now));
    }
  }
}

}  // namespace rekindle
