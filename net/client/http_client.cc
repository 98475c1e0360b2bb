#include "net/client/http_client.h"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <optional>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/clock.h"
#include "core/base/machine.h"
#include "core/base/units.h"
#include "net/tls/cluster_tls.h"

namespace rekindle {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::ip::tcp;
using Error = boost::system::error_code;

constexpr size_t kMinReadBytes = 4 * kKiB;
constexpr size_t kMaxReadBytes = 256 * kKiB;
constexpr uint32_t kMaxHeadBytes = 64 * kKiB;
// Resolved addresses are forgotten, and idle connections are checked, at this interval.
constexpr absl::Duration kUpkeepInterval = absl::Seconds(10);

struct Connection {
  explicit Connection(asio::io_context& io) : socket(io) {}

  // An idle connection has something to read only if the server has closed it.
  bool IsReusable() {
    pollfd readable = {socket.native_handle(), POLLIN, 0};
    return MonotonicNow() < reusable_until && poll(&readable, 1, 0) == 0;
  }

  template <typename Operation>
  void WithStream(Operation operation) {
    tls ? operation(*tls) : operation(socket);
  }

  tcp::socket socket;
  std::optional<asio::ssl::stream<tcp::socket&>> tls;
  absl::Time reusable_until;
};

struct Origin {
  std::vector<tcp::endpoint> addresses;
  std::vector<std::unique_ptr<Connection>> idle;  // The most recently used is last.
};

// A connection serves only the cluster token that it was made with. Otherwise a server that knows
// an old token could be sent the new one.
std::string OriginName(const ClientRequest& request) {
  const HttpUrl& server = request.server;
  if (request.cluster_token) return fmt::format("{} {}", server.authority, *request.cluster_token);
  return (server.is_tls ? "https://" : "http://") + server.authority;
}

Status ClusterHandshakeFailure(Error error) {
  if (error.category() != asio::error::get_ssl_category()) {
    return Unavailable("the connection broke during the TLS handshake: {}", error.message());
  }
  switch (ERR_GET_REASON(error.value())) {
    case SSL_R_WRONG_VERSION_NUMBER:
      return Unavailable(
          "what answers does not speak TLS, so it is not an agent's cluster port, or the agent is "
          "of an older release and must be upgraded");
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
      return Unavailable(
          "what answers shows a certificate and no proof of the cluster token, so it is not an "
          "agent's cluster port");
    default:
      return PermissionDenied("it has another cluster token, or only one of the two has any");
  }
}

std::string Serialize(const ClientRequest& request) {
  const bool posts = !request.content_type.empty();
  std::string text =
      fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: rekindle\r\nAccept: */*\r\n",
                  posts ? "POST" : "GET", request.path, request.server.authority);
  const std::string token = request.cluster_token.value_or(request.bearer_token);
  if (!token.empty()) text += "Authorization: Bearer " + token + "\r\n";
  if (posts) {
    text += fmt::format("Content-Type: {}\r\nContent-Length: {}\r\n", request.content_type,
                        request.body.size());
  }
  return std::move(text) + "\r\n" + request.body;
}

// One request and its response. Its pending operations keep it alive.
struct Exchange {
  explicit Exchange(asio::io_context& io) : timer(io) {
    parser.eager(true);
    parser.header_limit(kMaxHeadBytes);
  }

  HttpClient::ExchangeId id = 0;
  ClientRequest request;
  std::string unsent;
  std::unique_ptr<Connection> connection;
  asio::steady_timer timer;
  beast::flat_buffer unparsed;
  beast::http::response_parser<beast::http::basic_dynamic_body<beast::flat_buffer>> parser;
  size_t read_bytes = kMinReadBytes;  // It grows while reads fill the buffer.
  uint64_t body_bytes = 0;
  bool has_ended = false;
};

using ExchangePtr = std::shared_ptr<Exchange>;

class Client final : public HttpClient {
 public:
  ~Client() override { Stop(); }

  void Post(Task task) override { asio::post(io_, std::move(task)); }

  void PostAfter(absl::Duration delay, Task task) override {
    const auto timer = std::make_shared<asio::steady_timer>(io_, absl::ToChronoNanoseconds(delay));
    timer->async_wait([timer, task = std::move(task)](Error) mutable { task(); });
  }

  ExchangeId Send(ClientRequest request) override {
    const auto exchange = std::make_shared<Exchange>(io_);
    exchange->id = ++last_id_;
    exchange->unsent = Serialize(request);
    std::string().swap(request.body);
    exchange->parser.body_limit(request.max_body_bytes);
    exchange->request = std::move(request);
    open_[exchange->id] = exchange;
    const absl::Duration timeout = exchange->request.timeout;
    exchange->timer.expires_after(absl::ToChronoMilliseconds(std::min(timeout, absl::Hours(1e6))));
    exchange->timer.async_wait(Step(exchange, [this, timeout](const ExchangePtr& late, Error) {
      End(late, DeadlineExceeded("no whole answer within {}", FormatTime(timeout)));
    }));
    exchange->connection = TakeIdleConnection(OriginOf(*exchange));
    exchange->connection ? Write(exchange) : Resolve(exchange);
    return exchange->id;
  }

  void Abandon(ExchangeId id) override {
    if (const auto node = open_.extract(id)) Close(*node.mapped());
  }

  void AbandonAll() override {
    for (const auto& [id, exchange] : std::exchange(open_, {})) Close(*exchange);
  }

  void RunUntil(absl::Time deadline) override {
    should_return_ = false;
    const absl::Duration wait = std::max(deadline - MonotonicNow(), absl::ZeroDuration());
    alarm_.expires_after(absl::ToChronoNanoseconds(wait));
    alarm_.async_wait([this](Error cancelled) { should_return_ |= !cancelled; });
    io_.restart();
    while (!should_return_) io_.run_one();
  }

  void Start(const std::string& thread_name) override {
    thread_ = std::thread([this] {
      const auto keep_running = asio::make_work_guard(io_);
      io_.run();
    });
    pthread_setname_np(thread_.native_handle(), thread_name.substr(0, 15).c_str());
  }

  void Stop() override {
    io_.stop();
    if (thread_.joinable()) thread_.join();
  }

 private:
  // A completion handler that does nothing once the exchange has ended. All have one type, so that
  // Asio's operations are compiled once.
  using Next = std::function<void(const ExchangePtr&, Error, size_t)>;
  struct Handler {
    void operator()(Error error, size_t size = 0) const {
      if (!exchange->has_ended) next(exchange, error, size);
    }
    void operator()(Error error, const tcp::endpoint&) const { (*this)(error); }

    ExchangePtr exchange;
    Next next;
  };

  template <typename Function>
  static Handler Step(const ExchangePtr& exchange, Function next) {
    return {exchange, [next](const ExchangePtr& one, Error error, size_t) { next(one, error); }};
  }

  Origin& OriginOf(const Exchange& exchange) {
    if (!std::exchange(upkeep_is_due_, true)) PostAfter(kUpkeepInterval, [this] { Upkeep(); });
    return origins_[OriginName(exchange.request)];
  }

  void Upkeep() {
    const absl::Time now = MonotonicNow();
    for (auto& [name, origin] : origins_) {
      origin.addresses.clear();
      std::erase_if(origin.idle, [&](const auto& idle) { return idle->reusable_until < now; });
    }
    absl::erase_if(origins_, [](const auto& entry) { return entry.second.idle.empty(); });
    upkeep_is_due_ = !origins_.empty();
    if (upkeep_is_due_) PostAfter(kUpkeepInterval, [this] { Upkeep(); });
  }

  static std::unique_ptr<Connection> TakeIdleConnection(Origin& origin) {
    while (!origin.idle.empty()) {
      std::unique_ptr<Connection> connection = std::move(origin.idle.back());
      origin.idle.pop_back();
      if (connection->IsReusable()) return connection;
    }
    return nullptr;
  }

  // Asio looks names up one at a time, so an IP address bypasses the resolver instead of waiting
  // behind them.
  void Resolve(const ExchangePtr& exchange) {
    const HttpUrl& server = exchange->request.server;
    Error is_name;
    const asio::ip::address address = asio::ip::make_address(server.host, is_name);
    Origin& origin = OriginOf(*exchange);
    if (!is_name) origin.addresses = {tcp::endpoint(address, server.port)};
    if (!origin.addresses.empty()) return Connect(exchange);
    resolver_.async_resolve(
        server.host, std::to_string(server.port), tcp::resolver::numeric_service,
        [this, exchange](Error error, const tcp::resolver::results_type& found) {
          if (exchange->has_ended) return;
          if (error) {
            return End(exchange, Unavailable("cannot find {}: {}", exchange->request.server.host,
                                             error.message()));
          }
          OriginOf(*exchange).addresses.assign(found.begin(), found.end());
          Connect(exchange);
        });
  }

  void Connect(const ExchangePtr& exchange) {
    exchange->connection = std::make_unique<Connection>(io_);
    asio::async_connect(exchange->connection->socket, OriginOf(*exchange).addresses,
                        Step(exchange, std::bind_front(&Client::OnConnected, this)));
  }

  // Sets up the context for HTTPS on its first use, because reading the trusted certificates takes
  // a while and most clients never need them.
  Error SetUpTls() {
    Error error;
    if (tls_context_) return error;
    tls_context_.emplace(asio::ssl::context::tls_client);
    tls_context_->set_verify_mode(asio::ssl::verify_peer, error);
    if (!error) tls_context_->set_default_verify_paths(error);
    if (error) tls_context_.reset();
    return error;
  }

  void OnConnected(const ExchangePtr& exchange, Error error) {
    // Asio reports a socket that could not be opened as a cancelled connection.
    if (error == asio::error::operation_aborted) error = asio::error::no_descriptors;
    if (!error) exchange->connection->socket.set_option(tcp::no_delay(true), error);
    if (error) return End(exchange, Unavailable("cannot connect: {}", error.message()));
    if (exchange->request.cluster_token) return StartClusterTls(exchange);
    if (!exchange->request.server.is_tls) return Write(exchange);
    error = SetUpTls();
    if (error) return End(exchange, Internal("cannot set TLS up: {}", error.message()));
    auto& tls = exchange->connection->tls.emplace(exchange->connection->socket, *tls_context_);
    if (!ExpectHost(tls.native_handle(), exchange->request.server.host.c_str())) {
      return End(exchange, Internal("cannot set TLS up"));
    }
    tls.async_handshake(asio::ssl::stream_base::client,
                        Step(exchange, std::bind_front(&Client::OnHandshake, this)));
  }

  void StartClusterTls(const ExchangePtr& exchange) {
    const std::string& token = *exchange->request.cluster_token;
    Connection& connection = *exchange->connection;
    // Anyone can derive the key of the empty token, so it is used only on loopback.
    if (Error ignored;
        token.empty() && !connection.socket.remote_endpoint(ignored).address().is_loopback()) {
      return End(exchange, Unavailable("it is not on loopback, and there is no cluster token"));
    }
    if (!cluster_context_ || cluster_context_token_ != token) {
      cluster_context_.emplace(asio::ssl::context::tls_client);
      SetUpClusterClient(cluster_context_->native_handle(), token);
      cluster_context_token_ = token;
    }
    connection.tls.emplace(connection.socket, *cluster_context_)
        .async_handshake(asio::ssl::stream_base::client,
                         Step(exchange, [this](const ExchangePtr& shaken, Error error) {
                           error ? End(shaken, ClusterHandshakeFailure(error)) : Write(shaken);
                         }));
  }

  static bool ExpectHost(SSL* tls, const char* host) {
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) == 1 ||
           (SSL_set1_host(tls, host) == 1 && SSL_set_tlsext_host_name(tls, host) == 1);
  }

  void OnHandshake(const ExchangePtr& exchange, Error error) {
    if (!error) return Write(exchange);
    const auto verdict = SSL_get_verify_result(exchange->connection->tls->native_handle());
    if (verdict == X509_V_OK) return End(exchange, Unavailable("TLS failed: {}", error.message()));
    End(exchange, Unavailable("the server's certificate is not trusted: {}; see SSL_CERT_FILE",
                              X509_verify_cert_error_string(verdict)));
  }

  void Write(const ExchangePtr& exchange) {
    // The response is read even if the write fails. A server that refuses a request may close the
    // connection before all of it has been sent, and its response says why.
    const Handler then_read = Step(exchange, [this](const ExchangePtr& sent, Error) {
      std::string().swap(sent->unsent);
      Read(sent);
    });
    exchange->connection->WithStream([&](auto& stream) {
      asio::async_write(stream, asio::buffer(exchange->unsent), then_read);
    });
  }

  void Read(const ExchangePtr& exchange) {
    exchange->connection->WithStream([&](auto& stream) {
      stream.async_read_some(exchange->unparsed.prepare(exchange->read_bytes),
                             Handler{exchange, std::bind_front(&Client::OnRead, this)});
    });
  }

  void OnRead(const ExchangePtr& exchange, Error error, size_t size) {
    exchange->unparsed.commit(size);
    if (size == exchange->read_bytes) exchange->read_bytes = std::min(2 * size, kMaxReadBytes);
    auto& parser = exchange->parser;
    const bool was_closed =
        error == asio::error::eof || error == asio::ssl::error::stream_truncated;
    if (was_closed && parser.is_header_done() && parser.need_eof()) {
      return End(exchange, static_cast<int>(parser.get().result_int()));
    }
    if (error) {
      return End(exchange,
                 Unavailable("the connection {} {} the answer",
                             was_closed ? "was closed" : "broke (" + error.message() + ")",
                             parser.got_some() ? "during" : "before"));
    }
    error = Parse(*exchange);
    if (exchange->has_ended) return;
    if (error) return End(exchange, Unavailable("bad HTTP response: {}", error.message()));
    if (!parser.is_done()) return Read(exchange);
    if (parser.keep_alive() && exchange->unparsed.size() == 0) {
      exchange->connection->reusable_until = MonotonicNow() + exchange->request.keep_connection;
      OriginOf(*exchange).idle.push_back(std::move(exchange->connection));
    }
    End(exchange, static_cast<int>(parser.get().result_int()));
  }

  static Error Parse(Exchange& exchange) {
    Error error;
    while (!error && exchange.unparsed.size() > 0 && !exchange.parser.is_done()) {
      exchange.unparsed.consume(exchange.parser.put(exchange.unparsed.data(), error));
    }
    auto& response = exchange.parser.get();
    if (beast::flat_buffer& body = response.body(); body.size() > 0) {
      // The size is checked here because Beast 1.74's eager parser does not apply its body limit to
      // a response that has a Content-Length.
      exchange.body_bytes += body.size();
      if (exchange.body_bytes > exchange.request.max_body_bytes)
        return beast::http::error::body_limit;
      exchange.request.on_body(static_cast<int>(response.result_int()),
                               {static_cast<const char*>(body.data().data()), body.size()});
      body.clear();
    }
    return error == beast::http::error::need_more ? Error() : error;
  }

  static void Close(Exchange& exchange) {
    exchange.has_ended = true;
    exchange.timer.cancel();
    Error ignored;
    if (exchange.connection) exchange.connection->socket.close(ignored);
  }

  void End(const ExchangePtr& exchange, const StatusOr<int>& result) {
    Close(*exchange);
    open_.erase(exchange->id);
    should_return_ = true;
    exchange->request.on_end(result);
  }

  std::optional<asio::ssl::context> tls_context_;
  std::optional<asio::ssl::context> cluster_context_;
  std::string cluster_context_token_;
  asio::io_context io_{/*concurrency_hint=*/1};
  tcp::resolver resolver_{io_};
  asio::steady_timer alarm_{io_};
  absl::flat_hash_map<std::string, Origin> origins_;
  absl::flat_hash_map<ExchangeId, ExchangePtr> open_;
  ExchangeId last_id_ = 0;
  bool upkeep_is_due_ = false;
  bool should_return_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<HttpClient> HttpClient::Create() {
  RaiseOpenFileLimit();
  return std::make_unique<Client>();
}

}  // namespace rekindle
