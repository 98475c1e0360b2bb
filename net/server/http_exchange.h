#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "core/base/event_loop.h"
#include "net/server/http_server.h"
#include "net/server/http_wire.h"

namespace rekindle {

// Carries one response from any thread to its connection, which runs on the server's thread.
class HttpExchange final : public Responder, public std::enable_shared_from_this<HttpExchange> {
 public:
  // `flush` is posted to `server_thread` when there is something to Take(); one call covers any
  // number of writes. It is also posted when more than `max_backlog_bytes` are waiting, which sets
  // disconnected().
  HttpExchange(std::shared_ptr<Executor> server_thread, std::function<void()> flush,
               size_t max_backlog_bytes);

  void Post(Task task) override;
  void Send(ServerResponse response) override;
  void Begin(ServerResponse response) override;
  void Write(std::string_view piece) override;
  void End() override;
  void OnDisconnect(Task task) override;
  bool disconnected() const override { return disconnected_; }

  // Returns what has been written since the last call.
  ResponsePart Take();
  // Returns the memory that the waiting output takes. A connection calls this instead of Take()
  // while its socket is full. The next write posts `flush` again.
  size_t PeekBytes();

  // Says that the connection is done with this response. Only the server's thread may call this.
  void Release(bool disconnected);

 private:
  void Start(ServerResponse response, bool streamed);
  void AskForFlush();

  const std::shared_ptr<Executor> server_thread_;
  const std::function<void()> flush_;
  const size_t max_backlog_bytes_;
  std::atomic<bool> disconnected_ = false;

  std::mutex mutex_;  // It guards the next two members.
  ResponsePart output_;
  bool flush_due_ = false;

  // Only the server's thread uses these.
  Task on_disconnect_;
  bool released_ = false;
};

}  // namespace rekindle
