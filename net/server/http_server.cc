#include "net/server/http_server.h"

#include <pthread.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/machine.h"
#include "net/server/http_connection.h"
#include "net/tls/tls_session.h"

namespace rekindle {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr auto kAcceptRetry = std::chrono::milliseconds(50);
// A connection that has been idle for less than this probably has a request on its way, and is not
// closed to make room.
constexpr absl::Duration kMinIdleToEvict = absl::Seconds(1);
// At most this many connections beyond the limit are accepted, each for one response. Further ones
// wait in the kernel's queue.
constexpr size_t kMaxSurplus = 256;
// A quarter of the open-file limit, and at least this many descriptors, are left for the cache's
// files.
constexpr size_t kMinOtherFiles = 40;

std::string HostAndPort(const std::string& host, int port) {
  const bool ipv6 = host.find(':') != std::string::npos;
  return ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

class Server final : public HttpServer {
 public:
  Server(std::string host, const ServerLimits& limits) : host_(std::move(host)) {
    loop_->limits = limits;
    const size_t files = RaiseOpenFileLimit();
    const size_t other_files = std::max(files / 4, std::min(kMinOtherFiles, files / 2));
    loop_->limits.max_connections = std::min(limits.max_connections, files - other_files);
    max_surplus_ = std::clamp<size_t>(files / 16, 1, kMaxSurplus);
  }
  ~Server() override { Server::Stop(absl::ZeroDuration()); }

  Status Listen(int port) {
    const std::string context = "cannot listen on " + HostAndPort(host_, port);
    if (port < 0 || port > 65535) return InvalidArgument("{}: ports run from 0 to 65535", context);
    error_code error;
    std::set<asio::ip::address> addresses;
    for (const auto& entry :
         tcp::resolver(loop_->io).resolve(host_, "0", tcp::resolver::numeric_service, error)) {
      addresses.insert(entry.endpoint().address());
    }
    if (error) return InvalidArgument("{}: {}", context, error.message());
    port_ = port;
    for (const auto& address : addresses) {
      const tcp::endpoint endpoint(address, port_);
      tcp::acceptor acceptor(loop_->io);
      acceptor.open(endpoint.protocol(), error);
      if (!error) acceptor.set_option(tcp::acceptor::reuse_address(true), error);
      if (!error) acceptor.bind(endpoint, error);
      if (!error) acceptor.listen(tcp::acceptor::max_listen_connections, error);
      if (error == asio::error::address_in_use) {
        return FailedPrecondition("{}: port {} is already in use", context, port_);
      }
      // An address that fails is skipped, because "localhost" names ::1 even on a machine that has
      // no IPv6.
      if (error) continue;
      port_ = acceptor.local_endpoint(error).port();
      listeners_.push_back({std::move(acceptor), asio::steady_timer(loop_->io)});
    }
    return listeners_.empty() ? ErrnoError(error.value(), context) : OkStatus();
  }

  int port() const override { return port_; }
  std::string url() const override {
    // A cluster port is written as http://, since no HTTPS client could connect to it.
    const bool is_https = loop_->tls_identity && !loop_->tls_identity()->is_for_cluster();
    return (is_https ? "https://" : "http://") + HostAndPort(host_, port_);
  }

  void UseTls(std::function<std::shared_ptr<const TlsIdentity>()> identity) override {
    loop_->tls_identity = std::move(identity);
  }

  void Serve(HttpHandler& handler) override {
    loop_->handler = &handler;
    for (Listener& listener : listeners_) Accept(listener);
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "http");
      loop_->io.run();
    });
  }

  void Stop(absl::Duration grace) override {
    loop_->Post([this, grace] { Drain(grace); });
    if (thread_.joinable()) thread_.join();
    {
      const std::lock_guard lock(loop_->mutex);
      loop_->stopped = true;
    }
    // The remaining tasks are run, because each holds a responder, which would keep the loop alive.
    loop_->io.restart();
    loop_->io.run();
  }

 private:
  struct Listener {
    tcp::acceptor acceptor;
    asio::steady_timer retry;
  };

  void Accept(Listener& listener) {
    if (loop_->draining) return;
    if (loop_->crowded() && loop_->surplus >= max_surplus_) return AcceptLater(listener);
    listener.acceptor.async_accept([this, &listener](error_code error, tcp::socket socket) {
      if (loop_->draining) return;
      if (error) {
        Warn(error.message());
        return AcceptLater(listener);  // The connection stays queued, so trying at once would spin.
      }
      if (loop_->crowded()) CloseIdlest();
      if (loop_->crowded()) Warn(fmt::format("all {} are in use", loop_->limits.max_connections));
      StartConnection(loop_, std::move(socket));
      Accept(listener);
    });
  }

  void Warn(std::string_view reason) {
    if (MonotonicNow() - last_warning_ < absl::Minutes(1)) return;
    last_warning_ = MonotonicNow();
    LogWarning("{} cannot accept connections: {}", url(), reason);
  }

  void AcceptLater(Listener& listener) {
    listener.retry.expires_after(kAcceptRetry);
    listener.retry.async_wait([this, &listener](error_code) { Accept(listener); });
  }

  void CloseIdlest() {
    const auto idlest =
        *std::ranges::min_element(loop_->connections, {}, &HttpConnection::idle_since);
    if (MonotonicNow() - idlest->idle_since() > kMinIdleToEvict) idlest->Close();
  }

  void Drain(absl::Duration grace) {
    loop_->draining = true;
    loop_->trim.cancel();
    error_code ignored;
    for (Listener& listener : listeners_) listener.acceptor.close(ignored);
    for (const auto& connection : std::set(loop_->connections)) {
      if (!connection->busy()) connection->Close();
    }
    if (loop_->connections.empty()) return;
    loop_->grace.expires_after(absl::ToChronoNanoseconds(grace));
    loop_->grace.async_wait([this](error_code) {
      for (const auto& connection : std::set(loop_->connections)) connection->Close();
    });
  }

  const std::shared_ptr<ServerLoop> loop_ = std::make_shared<ServerLoop>();
  const std::string host_;
  int port_ = 0;
  size_t max_surplus_ = 0;
  std::list<Listener> listeners_;
  absl::Time last_warning_ = absl::InfinitePast();
  std::thread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Bind(const std::string& host, int port,
                                                       const ServerLimits& limits) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  auto server =
      std::make_unique<Server>(bracketed ? host.substr(1, host.size() - 2) : host, limits);
  RETURN_IF_ERROR(server->Listen(port));
  return server;
}

}  // namespace rekindle
