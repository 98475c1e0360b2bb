// An HTTP/1.1 server that runs all its connections on one thread, which never waits for a client.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "core/base/event_loop.h"
#include "core/base/status.h"

namespace rekindle {

using HeaderFields = std::vector<std::pair<std::string, std::string>>;

class TlsIdentity;

struct ServerRequest {
  // What follows "Bearer" in the Authorization header; empty if there is none.
  std::string_view BearerToken() const;

  std::string method;    // HEAD arrives as GET; the server leaves the body out.
  std::string path;      // Percent-decoded, without the query.
  HeaderFields headers;  // Names are in lower case.
  std::string body;
};

// The server adds the headers that frame the body and manage the connection.
struct ServerResponse {
  int status = 200;
  HeaderFields headers;
  std::string body;
};

// Answers one request: either Send(), or Begin(), any number of Write() and End(). Thread-safe and
// never blocks. It may outlive the connection and the server; what is written then is dropped.
// Post() runs a task on the server's thread, or destroys it if the server has stopped.
class Responder : public Executor {
 public:
  virtual void Send(ServerResponse response) = 0;

  // Starts a streamed response, with `response.body` as its first piece.
  virtual void Begin(ServerResponse response) = 0;
  virtual void Write(std::string_view piece) = 0;
  virtual void End() = 0;

  // Runs `task` on the server's thread if the connection ends, or already has, before the whole
  // response is written: the client left or fell too far behind, or the server stopped.
  virtual void OnDisconnect(Task task) = 0;
  virtual bool disconnected() const = 0;
};

// Called on the server's thread, so it must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Must answer, now or later, unless the client disconnects.
  virtual void Handle(ServerRequest request, std::shared_ptr<Responder> responder) = 0;

  // The response to what never became a request: malformed, too large, too slow or crowded out.
  virtual ServerResponse Refuse(int status, std::string_view message) = 0;
};

// Beast throws on a longer field.
inline constexpr size_t kLargestHeaderBytes = size_t{64} << 10;

struct ServerLimits {
  // At this many, idle connections are closed. If none is idle, a new client gets one answer: a 429
  // unless its request has no body, as a probe's has not. Never more than three quarters of the
  // open-file limit, which Bind() raises.
  size_t max_connections = 16384;
  size_t max_header_bytes = size_t{32} << 10;  // At most kLargestHeaderBytes.
  size_t max_body_bytes = size_t{16} << 20;
  // Of all requests that have partly arrived. Beyond it, the largest gets a 429.
  size_t max_upload_bytes = size_t{64} << 20;
  // A stream whose reader is further behind than this, beyond the kernel's buffers, is dropped.
  size_t max_backlog_bytes = size_t{8} << 20;
  // Of all responses that wait for their readers. Beyond it, the largest is dropped.
  size_t max_unread_bytes = size_t{256} << 20;
  // Between requests. Longer than the minute for which proxies commonly keep a connection.
  absl::Duration idle_timeout = absl::Seconds(75);
  // To send a request, plus a second for each 16 KiB of it; and to make room for more response.
  absl::Duration client_timeout = absl::Seconds(30);
};

class HttpServer {
 public:
  // Listens on every address of `host`, a name or an IPv4 or IPv6 address. Port 0 picks a free one.
  // Clients wait in the kernel's queue until Serve().
  static StatusOr<std::unique_ptr<HttpServer>> Bind(const std::string& host, int port,
                                                    const ServerLimits& limits = {});

  // Stops with no grace.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
  // Such as "http://[::1]:8000".
  virtual std::string url() const = 0;

  // Speaks only HTTPS. `identity` is asked at each new connection. Call before Serve().
  virtual void UseTls(std::function<std::shared_ptr<const TlsIdentity>()> identity) = 0;

  // Starts the server's thread and returns. Call once. `handler` must last until the server stops.
  virtual void Serve(HttpHandler& handler) = 0;

  // Stops listening, waits up to `grace` for the requests in progress, disconnects the rest and
  // joins the thread. Not for the server's own thread.
  virtual void Stop(absl::Duration grace) = 0;
};

}  // namespace rekindle
