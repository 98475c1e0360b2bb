// An asynchronous HTTP and HTTPS client. It runs many exchanges (a request and its response) at
// once, and hands over each piece of a body as it arrives. It never retries, follows no redirect
// and uses no proxy. It honours SSL_CERT_FILE and SSL_CERT_DIR.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "core/base/event_loop.h"
#include "core/base/status.h"
#include "net/client/url.h"

namespace rekindle {

struct ClientRequest {
  HttpUrl server;  // Its `path` is not used.
  std::string path;
  std::string bearer_token;  // It may be empty.
  // If this is set, even to the empty token, the exchange goes over the cluster's TLS whatever the
  // URL's scheme is (see net/tls/cluster_tls.h). This token is then sent instead of `bearer_token`.
  std::optional<std::string> cluster_token;
  std::string content_type;  // If it is empty the request is a GET, and otherwise a POST.
  std::string body;
  absl::Duration timeout = absl::InfiniteDuration();  // This covers the whole exchange.
  uint64_t max_body_bytes = uint64_t{256} << 20;      // This limits the response's body.
  // How long the connection is kept for another exchange. It must be less than the server's idle
  // timeout, or a request could be sent just as the server closes the connection.
  absl::Duration keep_connection = absl::Seconds(1);
  // Both are called on the client's thread. `on_end` is called once, and last. It gets the HTTP
  // status if the whole response has arrived. Otherwise it gets Unavailable if the network failed,
  // PermissionDenied if the server does not share the cluster token, or DeadlineExceeded.
  std::function<void(int http_status, std::string_view piece)> on_body;
  std::function<void(const StatusOr<int>& http_status)> on_end;
};

// The client's thread is whichever calls RunUntil(), or else the one that Start() makes. Post() and
// PostAfter() are thread-safe, and run tasks on that thread. Only that thread may send or abandon
// exchanges.
class HttpClient : public Executor {
 public:
  using ExchangeId = uint64_t;

  // Creates a client, and raises the process's limit on open files. Destroying the client ends its
  // thread and closes every connection, without calling any callback.
  static std::unique_ptr<HttpClient> Create();

  virtual void PostAfter(absl::Duration delay, Task task) = 0;

  // Starts an exchange. No callback runs before this returns.
  virtual ExchangeId Send(ClientRequest request) = 0;
  // Ends an exchange without calling its callbacks. Does nothing if it has already ended.
  virtual void Abandon(ExchangeId id) = 0;
  virtual void AbandonAll() = 0;

  // Works until `deadline`, on MonotonicNow()'s clock, or until an exchange has ended.
  virtual void RunUntil(absl::Time deadline) = 0;

  // The client's owner calls these from outside the client's thread. No task or callback runs once
  // Stop() has returned.
  virtual void Start(const std::string& thread_name) = 0;
  virtual void Stop() = 0;
};

}  // namespace rekindle
