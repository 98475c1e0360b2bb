#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"

namespace rekindle {

using Task = absl::AnyInvocable<void()>;

// Runs tasks one at a time, in the order in which they were posted.
class Executor {
 public:
  virtual ~Executor() = default;

  // Thread-safe. Never runs `task` before returning.
  virtual void Post(Task task) = 0;
};

// An executor with a thread of its own. Thread-safe.
class EventLoop final : public Executor {
 public:
  // `name` shows in `top` and debuggers, cut to 15 characters.
  explicit EventLoop(const std::string& name);
  ~EventLoop() override { Stop(); }

  void Post(Task task) override;
  void PostAfter(absl::Duration delay, Task task);

  // Runs the posted tasks until none is left, drops the delayed ones and joins the thread. Tasks
  // posted afterwards are destroyed without running. The loop's own thread must not call this.
  void Stop();

 private:
  void Run();
  // Blocks until a task is due, and returns it. Returns an empty task when it is time to stop.
  Task Next();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Task> tasks_;
  std::multimap<absl::Time, Task> timers_;
  bool stopping_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace rekindle
