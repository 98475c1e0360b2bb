#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/base/event_loop.h"
#include "core/base/metrics.h"
#include "net/server/http_server.h"

namespace rekindle {

// Answers scrapes of /metrics on a thread of its own, because a page with many tenants takes a
// while to render. Scrapes that wait for the same view share one rendering, which starts after all
// of them have arrived. Each view has its own queue, so scrapes without the metrics token cannot
// crowd out those that have it. Thread-safe.
class ScrapeQueue {
 public:
  static constexpr size_t kMaxWaiting = 64;  // The most scrapes that may wait for each view.

  explicit ScrapeQueue(std::function<std::string(Metrics::View)> render)
      : render_(std::move(render)) {}

  // Returns false, and leaves the response to the caller, if the view's queue is full.
  [[nodiscard]] bool TryAdd(Metrics::View view, std::shared_ptr<Responder> responder);

 private:
  void Answer(Metrics::View view);

  const std::function<std::string(Metrics::View)> render_;
  std::mutex mutex_;
  // A call of Answer() is posted or running for each queue that is not empty.
  std::map<Metrics::View, std::deque<std::shared_ptr<Responder>>> waiting_;
  // This comes last, so that its thread ends before the other members are destroyed.
  EventLoop loop_{"metrics"};
};

}  // namespace rekindle
