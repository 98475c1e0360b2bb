#pragma once

#include <memory>
#include <string>

#include "agent/cache/closable_executor.h"
#include "agent/cache/files/block_file.h"
#include "agent/cache/peers/peer_request_queue.h"
#include "agent/cache/tiered_cache.h"
#include "core/base/event_loop.h"
#include "core/base/metrics.h"
#include "net/server/http_server.h"

namespace rekindle {

// Serves the blocks of this agent's host and NVMe tiers to its peers over HTTP, on a thread of its
// own. PeerRequestQueue bounds the slots and memory that this takes, and a request that finds the
// queue full gets a 429. A slow peer holds the memory of an answer, but no slot.
class PeerServer {
 public:
  // `cache` was made with `options`, and outlives this.
  PeerServer(const CacheOptions& options, TieredCache& cache, Metrics& metrics);
  // Waits for its loads, which the cache ends within a bounded time.
  ~PeerServer();

  // Any thread may call this, and it does not block.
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
  TieredCache& cache_;
  prometheus::Counter& served_bytes_;

  // Only the thread of `loop_` uses the rest.
  PeerRequestQueue<Wanted> requests_;
  bool stopping_ = false;
  Task on_idle_;
  EventLoop loop_{"cache-serve"};
  const std::shared_ptr<ClosableExecutor> mailbox_ = std::make_shared<ClosableExecutor>(loop_);
};

}  // namespace rekindle
