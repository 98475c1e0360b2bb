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

// Answers scrapes on a thread of its own, since a page with many tenants takes a while to render.
// Scrapes that wait for the same view share a rendering, which starts after they have arrived. Each
// view has a queue of its own, so scrapes without the metrics token cannot crowd out those with it.
class ScrapeQueue {
 public:
  static constexpr size_t kMaxWaiting = 64;  // For each view.

  explicit ScrapeQueue(std::function<std::string(Metrics::View)> render)
      : render_(std::move(render)) {}

  // Thread-safe. Returns false, and does not answer, if the view's queue is full.
  [[nodiscard]] bool TryAdd(Metrics::View view, std::shared_ptr<Responder> responder);

 private:
  void Answer(Metrics::View view);

  const std::function<std::string(Metrics::View)> render_;
  std::mutex mutex_;
  // A call of Answer() is posted or running for each queue that is not empty.
  std::map<Metrics::View, std::deque<std::shared_ptr<Responder>>> waiting_;
  EventLoop loop_{"metrics"};  // Last, so that its thread ends before what it uses.
};

}  // namespace rekindle
