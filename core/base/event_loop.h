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

// Somewhere to run tasks, one at a time and in the order posted.
class Executor {
 public:
  virtual ~Executor() = default;

  // Thread-safe. Never runs `task` before returning.
  virtual void Post(Task task) = 0;
};

// An executor with a thread of its own.
class EventLoop final : public Executor {
 public:
  // `name` shows in `top` and debuggers, cut to 15 characters.
  explicit EventLoop(const std::string& name);
  ~EventLoop() override { Stop(); }

  void Post(Task task) override;
  void PostAfter(absl::Duration delay, Task task);

  // Runs what is posted until nothing is left, drops the timers and joins the thread. Tasks posted
  // afterwards are destroyed without running. Not for the loop's own thread.
  void Stop();

 private:
  void Run();
  // Blocks for the next task that is due. Returns an empty one when it is time to stop.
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
