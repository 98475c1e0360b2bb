#pragma once

#include <map>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "agent/cache/cache_plan.h"
#include "core/base/event_loop.h"

namespace rekindle {

// Holds the callbacks of the calls that await one kind of answer, and posts each answer to its
// caller's executor. The destructor gives an empty answer to every call that is left. Not
// thread-safe.
template <typename Answer>
class PendingReplies {
 public:
  ~PendingReplies() {
    while (!waiting_.empty()) Reply(waiting_.begin()->first, {});
  }

  void Add(CallId call, Executor& reply_on, absl::AnyInvocable<void(Answer)> done) {
    waiting_[call] = {&reply_on, std::move(done)};
  }

  void Reply(CallId call, Answer answer) {
    Caller caller = std::move(waiting_.extract(call).mapped());
    caller.reply_on->Post([done = std::move(caller.done), answer = std::move(answer)]() mutable {
      done(std::move(answer));
    });
  }

 private:
  struct Caller {
    Executor* reply_on = nullptr;
    absl::AnyInvocable<void(Answer)> done;
  };

  std::map<CallId, Caller> waiting_;
};

}  // namespace rekindle
