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
  // Returns what follows "Bearer" in the Authorization header, or nothing if there is no such
  // token.
  std::string_view BearerToken() const;

  std::string method;    // HEAD arrives as GET; the server leaves the body out.
  std::string path;      // It is percent-decoded, and has no query.
  HeaderFields headers;  // Names are in lower case.
  std::string body;
};

// The server adds the headers that frame the body and manage the connection.
struct ServerResponse {
  int status = 200;
  HeaderFields headers;
  std::string body;
};

// Answers one request. Call either Send(), or else Begin(), any number of Write() and End().
// Thread-safe, and never blocks. It may outlive the connection and the server, and what is written
// then is dropped. Post() runs a task on the server's thread, or destroys the task if the server
// has stopped.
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

// The application behind a server. Its methods run on the server's thread, so they must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // The handler must answer, now or later, unless the client disconnects.
  virtual void Handle(ServerRequest request, std::shared_ptr<Responder> responder) = 0;

  // Returns the error response for a request that the server itself refuses, because it is
  // malformed, too large or too slow, or because the server is full.
  virtual ServerResponse Refuse(int status, std::string_view message) = 0;
};

// Beast throws an exception on a header field that is longer than this.
inline constexpr size_t kLargestHeaderBytes = size_t{64} << 10;

struct ServerLimits {
  // With this many connections open, idle ones are closed to make room. If none is idle, a new
  // client gets one response, which is a 429. Requests without a body, such as health probes, are
  // still answered. Bind() raises the open-file limit, and then caps this at three quarters of it.
  size_t max_connections = 16384;
  size_t max_header_bytes = size_t{32} << 10;  // It may not exceed kLargestHeaderBytes.
  size_t max_body_bytes = size_t{16} << 20;
  // This limits the total size of the requests that have partly arrived. Beyond it, the largest of
  // them gets a 429.
  size_t max_upload_bytes = size_t{64} << 20;
  // A stream whose reader is further behind than this, beyond the kernel's buffers, is dropped.
  size_t max_backlog_bytes = size_t{8} << 20;
  // This limits the total size of the responses that wait for their readers. Beyond it, the largest
  // of them is dropped.
  size_t max_unread_bytes = size_t{256} << 20;
  // How long a connection may be idle between requests. It is longer than the minute for which
  // proxies commonly keep a connection.
  absl::Duration idle_timeout = absl::Seconds(75);
  // A client has this long to send a request, plus a second for each 16 KiB of it. It also has this
  // long to read more of a response that has filled the socket's buffers.
  absl::Duration client_timeout = absl::Seconds(30);
};

class HttpServer {
 public:
  // Listens on every address of `host`, a name or an IPv4 or IPv6 address. Port 0 picks a free one.
  // Clients wait in the kernel's queue until Serve().
  static StatusOr<std::unique_ptr<HttpServer>> Bind(const std::string& host, int port,
                                                    const ServerLimits& limits = {});

  // Stops the server without a grace period.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
  // Returns a URL such as "http://[::1]:8000".
  virtual std::string url() const = 0;

  // Makes the server speak only TLS. `identity` is called for each new connection, so certificates
  // can change. Call this before Serve().
  virtual void UseTls(std::function<std::shared_ptr<const TlsIdentity>()> identity) = 0;

  // Starts the server's thread and returns. Call once. `handler` must last until the server stops.
  virtual void Serve(HttpHandler& handler) = 0;

  // Stops listening, waits up to `grace` for the requests in progress, disconnects the rest and
  // joins the thread. The server's own thread must not call this.
  virtual void Stop(absl::Duration grace) = 0;
};

}  // namespace rekindle
