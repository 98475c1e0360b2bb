// The parts of HttpServer that its two source files share. Nothing else includes this.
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

// For the server's thread only.
class HttpConnection {
 public:
  virtual ~HttpConnection() = default;

  // Whether a request is being read or answered.
  virtual bool busy() const = 0;
  // The infinite future if it must not be closed to make way for another.
  virtual absl::Time idle_since() const = 0;
  // What has arrived of the request that is being read.
  virtual size_t upload_bytes() const = 0;
  // What waits to be written, while the socket takes no more.
  virtual size_t unread_bytes() const = 0;

  // Answers with an error in place of the request that is being read.
  virtual void Refuse(int status, std::string_view message) = 0;
  virtual void Close() = 0;
};

// What a server shares with its connections, and with responders that outlive it.
struct ServerLoop final : Executor {
  void Post(Task task) override;

  bool crowded() const { return connections.size() - surplus >= limits.max_connections; }
  // Gives memory back to the system once the buffers have shrunk by much.
  void TrimAfterAFall();
  // A refused client tries again and again, so a warning is not repeated for some minutes.
  void WarnOnce(const std::string& warning);

  ServerLimits limits;
  boost::asio::io_context io{1};
  std::mutex mutex;
  bool stopped = false;  // Guarded by `mutex`.

  // For the server's thread only.
  HttpHandler* handler = nullptr;
  std::function<std::shared_ptr<const TlsIdentity>()> tls_identity;
  std::set<std::shared_ptr<HttpConnection>> connections;
  size_t surplus = 0;       // The connections beyond the limit, kept only to be answered.
  size_t upload_bytes = 0;  // The sum of the connections'.
  size_t unread_bytes = 0;  // Likewise.
  size_t peak_bytes = 0;    // Of those two together, since the last fall.
  bool draining = false;
  boost::asio::steady_timer grace{io};
  boost::asio::steady_timer trim{io};
  std::set<std::string> warnings;
  absl::Time warnings_expire = absl::InfinitePast();
};

// Serves the socket's requests. The connection is in `loop->connections` until it is closed.
void StartConnection(std::shared_ptr<ServerLoop> loop, boost::asio::ip::tcp::socket socket);

}  // namespace rekindle
