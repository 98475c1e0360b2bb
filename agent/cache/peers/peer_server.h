#pragma once

#include <deque>
#include <memory>
#include <string>

#include "agent/cache/closable_executor.h"
#include "agent/cache/files/block_file.h"
#include "agent/cache/tiered_cache.h"
#include "core/base/event_loop.h"
#include "core/base/metrics.h"
#include "net/server/http_server.h"

namespace rekindle {

// Gives peers the blocks of this agent's host and NVMe tiers. What that takes is bounded: one
// thread, a few host slots, and the memory of kMostAnswers blocks. Other requests wait their turn,
// and beyond kMostWaiting get a 429. A slow peer holds an answer's memory, but no slot.
class PeerServer {
 public:
  static constexpr int kMostAnswers = 16;
  static constexpr int kMostWaiting = 256;

  // `cache` has `options`, and outlives this.
  PeerServer(const CacheOptions& options, TieredCache& cache, Metrics& metrics);
  // Waits for its loads, which the cache ends within a bounded time.
  ~PeerServer();

  // Thread-safe; does not block.
  void Serve(const ServerRequest& request, std::shared_ptr<Responder> responder);

 private:
  struct Wanted {
    BlockKey key;
    std::shared_ptr<Responder> responder;
  };

  void StartNext();
  void Answer(const Wanted& wanted, std::unique_ptr<LoadedBlock> block);

  const BlockNamespace space_;
  const std::string path_;
  const int most_loads_;
  TieredCache& cache_;
  prometheus::Counter& served_bytes_;

  // The rest belongs to `loop_`.
  std::deque<Wanted> waiting_;
  int loads_ = 0;
  int answers_ = 0;  // Being loaded or sent.
  bool stopping_ = false;
  Task on_idle_;
  EventLoop loop_{"cache-serve"};
  const std::shared_ptr<ClosableExecutor> mailbox_ = std::make_shared<ClosableExecutor>(loop_);
};

}  // namespace rekindle
