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

// Carries one response from any thread to its connection.
class HttpExchange final : public Responder, public std::enable_shared_from_this<HttpExchange> {
 public:
  // `flush` is posted to `server_thread` when there is something to Take(), once for any number of
  // writes, and when the backlog has passed its limit, which sets disconnected().
  HttpExchange(std::shared_ptr<Executor> server_thread, std::function<void()> flush,
               size_t max_backlog_bytes);

  void Post(Task task) override;
  void Send(ServerResponse response) override;
  void Begin(ServerResponse response) override;
  void Write(std::string_view piece) override;
  void End() override;
  void OnDisconnect(Task task) override;
  bool disconnected() const override { return disconnected_; }

  // What has been written since the last call.
  ResponsePart Take();
  // The memory that it takes, for a connection that cannot take it yet. The next write flushes
  // again.
  size_t PeekBytes();

  // The connection is done with this response. For the server's thread only.
  void Release(bool disconnected);

 private:
  void Start(ServerResponse response, bool streamed);
  void AskForFlush();

  const std::shared_ptr<Executor> server_thread_;
  const std::function<void()> flush_;
  const size_t max_backlog_bytes_;
  std::atomic<bool> disconnected_ = false;

  std::mutex mutex_;  // Guards the next two.
  ResponsePart output_;
  bool flush_due_ = false;

  // For the server's thread only.
  Task on_disconnect_;
  bool released_ = false;
};

}  // namespace rekindle
