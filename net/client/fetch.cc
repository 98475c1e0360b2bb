#include "net/client/fetch.h"

#include <cpprest/http_client.h>
#include <cpprest/producerconsumerstream.h>
#include <openssl/crypto.h>
#include <pplx/threadpool.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <functional>
#include <mutex>
#include <optional>

#include "absl/strings/ascii.h"
#include "net/client/proxy.h"

namespace rekindle {
namespace {

namespace http = web::http;
namespace streams = Concurrency::streams;

// Blocks signals on this thread while it lives. Threads that start meanwhile inherit the mask, and
// so never take a signal that is meant for the program.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

// Hands the body to its reader piece by piece. cpprestsdk's own buffer grows without bound when the
// network is faster than the disk. With this buffer, cpprestsdk receives more only after the reader
// has used the previous piece.
class BodyPipe : public streams::details::basic_producer_consumer_buffer<uint8_t> {
 public:
  BodyPipe() : basic_producer_consumer_buffer(/*alloc_size=*/1) {}

  pplx::task<size_t> _putn(const uint8_t* bytes, size_t size) override {
    const std::lock_guard lock(mutex_);
    if (discarding_ || size == 0) return pplx::task_from_result(size);
    offered_ = Piece{{reinterpret_cast<const char*>(bytes), size}, {}};
    changed_.notify_one();
    return pplx::create_task(offered_->used);
  }

  void End(Status status) {
    const std::lock_guard lock(mutex_);
    end_ = std::move(status);
    changed_.notify_one();
  }

  StatusOr<std::string_view> Next() {
    Release(taken_);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return offered_ || end_; });
    taken_ = std::exchange(offered_, std::nullopt);
    if (taken_) return taken_->bytes;
    RETURN_IF_ERROR(*end_);
    return std::string_view();
  }

  void DiscardUntilEnd() {
    std::unique_lock lock(mutex_);
    discarding_ = true;
    std::optional<Piece> offered = std::exchange(offered_, std::nullopt);
    lock.unlock();
    Release(offered);
    Release(taken_);
    lock.lock();
    changed_.wait(lock, [this] { return end_.has_value(); });
  }

 private:
  struct Piece {
    std::string_view bytes;
    pplx::task_completion_event<size_t> used;
  };

  static void Release(std::optional<Piece>& piece) {
    if (piece) piece->used.set(piece->bytes.size());
    piece.reset();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Piece> offered_;
  std::optional<Status> end_;
  bool discarding_ = false;
  std::optional<Piece> taken_;  // Only the reader touches it.
};

// Describes where a request went, for its error messages.
struct Route {
  std::string name;
  bool own_trust = false;
};

Status NetworkError(const Route& route, const std::exception& error) {
  const auto* http_error = dynamic_cast<const http::http_exception*>(&error);
  if (http_error != nullptr && http_error->error_code().value() == ETIMEDOUT) {
    return Unavailable("{}: timed out", route.name);
  }
  // cpprestsdk keeps no reason for a failed handshake.
  if (std::string_view(error.what()).find("SSL handshake") != std::string_view::npos) {
    if (route.own_trust) {
      return Unavailable(
          "{}: the TLS handshake failed; the given authority may not have signed a certificate for "
          "that address",
          route.name);
    }
    return Unavailable(
        "{}: the TLS handshake failed; if a private authority signed its certificate, name that "
        "authority's file in SSL_CERT_FILE",
        route.name);
  }
  return Unavailable("{}: {}", route.name, error.what());
}

class Cancellation {
 public:
  explicit Cancellation(const std::stop_token& stop) : on_stop_(stop, [this] { Cancel(); }) {}

  void Cancel() const { source_.cancel(); }
  pplx::cancellation_token token() const { return source_.get_token(); }

 private:
  const pplx::cancellation_token_source source_;
  const std::stop_callback<std::function<void()>> on_stop_;
};

class Response : public FetchResponse {
 public:
  Response(http::http_response head, std::shared_ptr<BodyPipe> body,
           std::unique_ptr<Cancellation> cancellation, const Route& route)
      : head_(std::move(head)), body_(std::move(body)), cancellation_(std::move(cancellation)) {
    head_.content_ready().then([pipe = body_, route](const pplx::task<http::http_response>& end) {
      try {
        end.wait();
        pipe->End(OkStatus());
      } catch (const std::exception& error) {
        pipe->End(NetworkError(route, error));
      }
    });
  }

  ~Response() override {
    cancellation_->Cancel();
    body_->DiscardUntilEnd();
  }

  int status() const override { return head_.status_code(); }

  std::string Header(const std::string& name) const override {
    const auto found = head_.headers().find(name);
    return found == head_.headers().end() ? "" : found->second;
  }

  StatusOr<std::string_view> Read() override { return body_->Next(); }

 private:
  const http::http_response head_;
  const std::shared_ptr<BodyPipe> body_;
  const std::unique_ptr<Cancellation> cancellation_;
};

int Port(const web::uri& url) {
  if (url.port() > 0) return url.port();
  return url.scheme() == "https" ? 443 : 80;
}

std::string OriginOfUrl(const web::uri& url) {
  return fmt::format("{}://{}:{}", url.scheme(), url.host(), Port(url));
}

std::optional<web::uri> ParseUrl(const std::string& text) {
  if (!web::uri::validate(text)) return std::nullopt;
  web::uri url(text);
  if ((url.scheme() != "http" && url.scheme() != "https") || url.host().empty()) return {};
  return url;
}

StatusOr<web::web_proxy> ParseProxy(const ProxySetting& setting) {
  const std::optional<web::uri> url = ParseUrl(setting.url);
  if (!url || url->scheme() != "http") {
    return InvalidArgument("{} must look like http://[USER:PASSWORD@]HOST:PORT", setting.variable);
  }
  web::web_proxy proxy{web::uri(OriginOfUrl(*url))};
  if (const std::string& user = url->user_info(); !user.empty()) {
    const size_t colon = user.find(':');
    const std::string password = colon == std::string::npos ? "" : user.substr(colon + 1);
    proxy.set_credentials({web::uri::decode(user.substr(0, colon)), web::uri::decode(password)});
  }
  return proxy;
}

void StartThreads() {
  // cpprestsdk's threads may still be closing a connection at exit. So OpenSSL is set up before
  // they start, without its exit handler, which would free its locks before the threads are joined.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const SignalsBlocked blocked;
  crossplat::threadpool::initialize_with_threads(2);  // The default is 40.
}

// Sends one request, and follows no redirect.
StatusOr<std::unique_ptr<FetchResponse>> Send(const FetchRequest& request, const web::uri& url) {
  Route route = {fmt::format("{}:{}", url.host(), Port(url)), request.tls != nullptr};
  try {
    http::client::http_client_config config;
    config.set_max_redirects(0);
    config.set_timeout(absl::ToChronoMicroseconds(request.stall_timeout));
    if (const auto setting = ProxyFor(url.scheme(), url.host(), Port(url))) {
      ASSIGN_OR_RETURN(web::web_proxy proxy, ParseProxy(*setting));
      config.set_proxy(std::move(proxy));
      route.name += fmt::format(" (through the proxy in {})", setting->variable);
    }
    if (request.tls) {
      config.set_validate_certificates(request.tls->verifies());
      config.set_ssl_context_callback([tls = request.tls](boost::asio::ssl::context& context) {
        tls->Configure(context.native_handle());
      });
    }
    http::http_request message(request.method);
    message.set_request_uri(url.resource());
    for (const auto& [name, value] : request.headers) message.headers().add(name, value);
    if (!request.body.empty()) message.set_body(request.body);
    auto body = std::make_shared<BodyPipe>();
    message.set_response_stream(streams::streambuf<uint8_t>(body).create_ostream());
    auto cancellation = std::make_unique<Cancellation>(request.stop);
    const pplx::task<http::http_response> head = [&] {
      const SignalsBlocked blocked;  // Asio starts a thread to look up names.
      return http::client::http_client(url.authority(), config)
          .request(message, cancellation->token());
    }();
    return std::make_unique<Response>(head.get(), std::move(body), std::move(cancellation), route);
  } catch (const std::exception& error) {
    return NetworkError(route, error);
  }
}

// Returns nothing if `response` is not a redirect.
StatusOr<std::optional<web::uri>> RedirectTarget(const web::uri& from,
                                                 const FetchResponse& response) {
  const std::string location = response.Header("location");
  if (response.status() / 100 != 3 || location.empty()) return std::nullopt;
  std::optional<web::uri> target;
  if (web::uri::validate(location)) target = ParseUrl(from.resolve_uri(location));
  if (!target) return FailedPrecondition("{} redirects to an invalid URL", from.host());
  if (from.scheme() == "https" && target->scheme() != "https") {
    return FailedPrecondition("{} redirects from HTTPS to plain HTTP", from.host());
  }
  return target;
}

}  // namespace

StatusOr<std::string> FetchResponse::ReadAll(size_t max_size_bytes) {
  std::string body;
  while (body.size() <= max_size_bytes) {
    ASSIGN_OR_RETURN(const std::string_view piece, Read());
    if (piece.empty()) return body;
    body += piece;
  }
  return ResourceExhausted("the response has more than {} bytes", max_size_bytes);
}

StatusOr<std::unique_ptr<FetchResponse>> Fetch(FetchRequest request) {
  constexpr int kMaxRedirects = 10;
  static std::once_flag threads_started;
  std::call_once(threads_started, StartThreads);

  std::optional<web::uri> url = ParseUrl(request.url);
  if (!url) return InvalidArgument("not a valid http:// or https:// URL");
  for (const auto& [name, value] : request.headers) {
    if (std::any_of(value.begin(), value.end(), absl::ascii_iscntrl)) {
      return InvalidArgument("the {} header would hold a control character", name);
    }
  }
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    ASSIGN_OR_RETURN(std::unique_ptr<FetchResponse> response, Send(request, *url));
    ASSIGN_OR_RETURN(std::optional<web::uri> target, RedirectTarget(*url, *response));
    if (!target) return response;
    if (OriginOfUrl(*target) != OriginOfUrl(*url)) {
      if (!request.may_leave_origin) return response;
      request.headers.erase("authorization");
      request.tls = nullptr;
    }
    url = std::move(target);
  }
  return FailedPrecondition("{} redirects more than {} times", url->host(), kMaxRedirects);
}

std::string PercentEncode(const std::string& text) { return web::uri::encode_data_string(text); }

}  // namespace rekindle
