#include "agent/cache/files/io_thread_pool.h"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace rekindle {

struct IoThreadPool::Shared {
  void Work() {
    pthread_setname_np(pthread_self(), "cache-disk");
    std::unique_lock lock(mutex);
    for (;;) {
      wake.wait(lock, [this] { return stopping || !tasks.empty(); });
      if (stopping) return;
      Task task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
      if (--busy == 0) idle.notify_one();
    }
  }

  std::mutex mutex;
  std::condition_variable wake;
  std::condition_variable idle;
  std::deque<Task> tasks;
  size_t busy = 0;
  bool stopping = false;
};

IoThreadPool::IoThreadPool(int max_threads)
    : max_threads_(max_threads), shared_(std::make_shared<Shared>()) {}

void IoThreadPool::Run(Task task) {
  std::unique_lock lock(shared_->mutex);
  shared_->tasks.push_back(std::move(task));
  const bool all_taken = shared_->busy + shared_->tasks.size() > threads_.size();
  lock.unlock();
  if (all_taken && std::ssize(threads_) < max_threads_) {
    threads_.emplace_back(&Shared::Work, shared_);
  }
  shared_->wake.notify_one();
}

bool IoThreadPool::Stop(absl::Duration grace) {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->wake.notify_all();
  const bool ended = shared_->idle.wait_for(lock, absl::ToChronoNanoseconds(grace),
                                            [this] { return shared_->busy == 0; });
  lock.unlock();
  for (std::thread& thread : std::exchange(threads_, {})) {
    if (ended) {
      thread.join();
    } else {
      thread.detach();
    }
  }
  return ended;
}

}  // namespace rekindle
