// The internals that http_server.cc and http_connection.cc share. Nothing else includes this.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "core/base/event_loop.h"
#include "net/server/http_server.h"

namespace rekindle {

// One client's connection. Only the server's thread may use it.
class HttpConnection {
 public:
  virtual ~HttpConnection() = default;

  // Returns whether a request is being read or answered.
  virtual bool busy() const = 0;
  // Returns when the connection became idle, or the infinite future if it must not be closed to
  // make room for another.
  virtual absl::Time idle_since() const = 0;
  // Returns how many bytes of the request that is being read have arrived.
  virtual size_t upload_bytes() const = 0;
  // Returns how many bytes of response are waiting to be written because the socket is full.
  virtual size_t unread_bytes() const = 0;

  // Answers with an error in place of the request that is being read.
  virtual void Refuse(int status, std::string_view message) = 0;
  virtual void Close() = 0;
};

// The state that a server shares with its connections, and with responders that outlive it.
struct ServerLoop final : Executor {
  void Post(Task task) override;

  bool crowded() const { return connections.size() - surplus >= limits.max_connections; }
  // Returns free memory to the system once the connections' buffers have shrunk a long way from
  // their peak.
  void TrimIfBuffersShrank();
  // Logs `warning`, unless it has been logged in the last minutes. A refused client tries again and
  // again, and would fill the log.
  void WarnOnce(const std::string& warning);

  ServerLimits limits;
  boost::asio::io_context io{1};
  std::mutex mutex;
  bool stopped = false;  // `mutex` guards this.

  // Only the server's thread uses the rest.
  HttpHandler* handler = nullptr;
  std::function<std::shared_ptr<const TlsIdentity>()> tls_identity;
  std::set<std::shared_ptr<HttpConnection>> connections;
  size_t surplus = 0;       // The connections beyond the limit, kept only to be answered.
  size_t upload_bytes = 0;  // These two are sums over all connections.
  size_t unread_bytes = 0;
  size_t peak_bytes = 0;  // The peak of the two together, since memory was last returned.
  bool draining = false;
  boost::asio::steady_timer grace{io};
  boost::asio::steady_timer trim{io};
  std::set<std::string> warnings;
  absl::Time warnings_expire = absl::InfinitePast();
};

// Serves the socket's requests. The connection is in `loop->connections` until it is closed.
void StartConnection(std::shared_ptr<ServerLoop> loop, boost::asio::ip::tcp::socket socket);

}  // namespace rekindle
