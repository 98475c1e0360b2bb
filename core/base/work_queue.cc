#include "core/base/work_queue.h"

#include <malloc.h>
#include <pthread.h>

#include <utility>

#include "core/base/clock.h"

namespace rekindle {
namespace {

// After a task this long, free memory is returned to the system. The task may have freed hundreds
// of megabytes in small pieces, which glibc would keep.
constexpr absl::Duration kLongTask = absl::Milliseconds(50);

}  // namespace

WorkQueue::WorkQueue(const Options& options)
    : shared_threads_(options.threads), tasks_(options.max_tasks), bytes_(options.max_bytes) {
  for (int i = 0; i < options.threads + options.spare_threads; ++i) {
    threads_.emplace_back([this, is_spare = i >= options.threads] { Run(is_spare); });
    pthread_setname_np(threads_.back().native_handle(), options.name.c_str());
  }
}

WorkQueue::~WorkQueue() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

bool WorkQueue::TryPost(const std::string& tenant, size_t size_bytes, Task task) {
  const auto bytes = static_cast<int64_t>(size_bytes);
  const std::lock_guard lock(mutex_);
  if (!tasks_.Admits(tenant) || !bytes_.Admits(tenant, bytes)) return false;
  tasks_.Add(tenant);
  bytes_.Add(tenant, bytes);
  waiting_[tenant].push_back({bytes, std::move(task)});
  wake_.notify_all();
  return true;
}

WorkQueue::Waiting::iterator WorkQueue::NextTenant() {
  auto next = waiting_.upper_bound(last_served_);
  for (size_t tried = 0; tried < waiting_.size(); ++tried, ++next) {
    if (next == waiting_.end()) next = waiting_.begin();
    if (running_.size() < shared_threads_ || !running_.contains(next->first)) return next;
  }
  return waiting_.end();
}

// A spare thread works only while all the regular threads are busy. Each thread's malloc arena
// keeps the address space of its largest task, so using fewer threads takes less address space.
void WorkQueue::Run(bool is_spare) {
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait(lock, [&] {
      const bool is_needed = !is_spare || busy_shared_threads_ == shared_threads_;
      return stopping_ || (is_needed && NextTenant() != waiting_.end());
    });
    if (stopping_) return;
    const auto next = NextTenant();
    const std::string tenant = last_served_ = next->first;
    Entry entry = std::move(next->second.front());
    next->second.pop_front();
    if (next->second.empty()) waiting_.erase(next);
    const auto running = running_.insert(tenant);
    if (!is_spare) ++busy_shared_threads_;
    if (NextTenant() != waiting_.end()) wake_.notify_all();
    lock.unlock();
    const absl::Time start = MonotonicNow();
    std::exchange(entry.task, nullptr)();
    if (MonotonicNow() - start > kLongTask) malloc_trim(0);
    lock.lock();
    running_.erase(running);
    if (!is_spare) --busy_shared_threads_;
    if (NextTenant() != waiting_.end()) wake_.notify_all();
    tasks_.Add(tenant, -1);
    bytes_.Add(tenant, -entry.size_bytes);
  }
}

}  // namespace rekindle
