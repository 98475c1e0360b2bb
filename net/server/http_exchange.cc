#include "net/server/http_exchange.h"

#include <utility>

namespace rekindle {

HttpExchange::HttpExchange(std::shared_ptr<Executor> server_thread, std::function<void()> flush,
                           size_t max_backlog_bytes)
    : server_thread_(std::move(server_thread)),
      flush_(std::move(flush)),
      max_backlog_bytes_(max_backlog_bytes) {}

void HttpExchange::Post(Task task) { server_thread_->Post(std::move(task)); }

void HttpExchange::Send(ServerResponse response) { Start(std::move(response), /*streamed=*/false); }

void HttpExchange::Begin(ServerResponse response) { Start(std::move(response), /*streamed=*/true); }

void HttpExchange::Write(std::string_view piece) {
  const std::lock_guard lock(mutex_);
  if (disconnected_) return;
  if (output_.body.size() > max_backlog_bytes_) {
    disconnected_ = true;
    // A new flush is needed, because one that is under way may already have read disconnected().
    flush_due_ = false;
  } else {
    output_.body += piece;
  }
  AskForFlush();
}

void HttpExchange::End() {
  const std::lock_guard lock(mutex_);
  if (disconnected_) return;  // A stream that lost pieces must not look whole.
  output_.last = true;
  AskForFlush();
}

void HttpExchange::OnDisconnect(Task task) {
  Post([self = shared_from_this(), task = std::move(task)]() mutable {
    self->on_disconnect_ = std::move(task);
    if (self->released_) self->Release(self->disconnected_);
  });
}

ResponsePart HttpExchange::Take() {
  const std::lock_guard lock(mutex_);
  flush_due_ = false;
  return std::exchange(output_, {});
}

size_t HttpExchange::PeekBytes() {
  const std::lock_guard lock(mutex_);
  flush_due_ = false;
  return output_.body.capacity();  // The capacity may be twice the size.
}

void HttpExchange::Release(bool disconnected) {
  released_ = true;
  disconnected_ = disconnected;
  Task task = std::exchange(on_disconnect_, nullptr);
  if (task && disconnected) task();
}

void HttpExchange::Start(ServerResponse response, bool streamed) {
  const std::lock_guard lock(mutex_);
  output_.body = std::exchange(response.body, {});
  output_.head = std::move(response);
  output_.streamed = streamed;
  output_.last = !streamed;
  AskForFlush();
}

void HttpExchange::AskForFlush() {
  if (!std::exchange(flush_due_, true)) Post(flush_);
}

}  // namespace rekindle
