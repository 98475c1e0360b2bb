#pragma once

#include <deque>
#include <optional>
#include <utility>

namespace rekindle {

// The most answers to peers that may be in memory at once, and the most requests that may wait.
inline constexpr int kMaxPeerAnswers = 16;
inline constexpr int kMaxWaitingPeerRequests = 256;

// Decides when an agent serves each of its peers' requests for a block, so that serving takes a
// bounded number of host slots and a bounded amount of memory. A request first holds a slot while
// its block is loaded and copied, and then holds only the copy until that has been sent.
// Not thread-safe.
template <typename Request>
class PeerRequestQueue {
 public:
  explicit PeerRequestQueue(int max_loads) : max_loads_(max_loads) {}

  // While this is true, a new request must be refused instead of added.
  bool full() const { return std::ssize(waiting_) >= kMaxWaitingPeerRequests; }
  void Add(Request request) { waiting_.push_back(std::move(request)); }

  // Returns the oldest request, if there is room to serve it now. The caller must later call both
  // EndLoad() and EndAnswer() for it, even if the block is missing.
  std::optional<Request> StartNext() {
    if (waiting_.empty() || loads_ >= max_loads_ || answers_ >= kMaxPeerAnswers)
      return std::nullopt;
    ++loads_;
    ++answers_;
    std::optional<Request> request = std::move(waiting_.front());
    waiting_.pop_front();
    return request;
  }
  void EndLoad() { --loads_; }
  void EndAnswer() { --answers_; }

  std::deque<Request> TakeWaiting() { return std::exchange(waiting_, {}); }
  bool is_loading() const { return loads_ > 0; }

 private:
  const int max_loads_;
  std::deque<Request> waiting_;
  int loads_ = 0;
  int answers_ = 0;  // The answers that have started and not ended, including those still loading.
};

}  // namespace rekindle
