// A read is pending for as long as the client may send, which is how a disconnect is noticed while
// nothing is written. Writes go straight to the non-blocking socket, so a streamed piece costs one
// system call and touches no timer.
#include "net/server/http_connection.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <boost/asio/post.hpp>
#include <optional>

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "net/server/http_exchange.h"
#include "net/server/http_wire.h"
#include "net/tls/tls_session.h"

namespace rekindle {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kReadBytes = size_t{16} << 10;
constexpr double kMinUploadBytesPerS = 16 << 10;
constexpr absl::Duration kSurplusTimeout = absl::Seconds(2);
// The time from the first probe (see Connection::Probe) to the second. It doubles with each probe.
constexpr auto kFirstProbeGap = std::chrono::milliseconds(100);
// glibc keeps the memory that is freed. When the buffers have shrunk by this much, it is told to
// return that memory after a pause.
constexpr size_t kTrimBytes = size_t{32} << 20;
constexpr auto kTrimPause = std::chrono::seconds(1);
// At most this many warnings about clients are logged in each period.
constexpr size_t kMaxWarnings = 64;
constexpr absl::Duration kWarningPeriod = absl::Minutes(10);

class Connection final : public HttpConnection, public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<ServerLoop> loop, tcp::socket socket)
      : loop_(std::move(loop)), socket_(std::move(socket)) {}

  void Start() {
    surplus_ = loop_->crowded();
    if (surplus_) ++loop_->surplus;
    loop_->connections.insert(shared_from_this());
    error_code error;
    socket_.set_option(tcp::no_delay(true), error);
    socket_.non_blocking(true, error);
    if (error) return Close();
    if (loop_->tls_identity) tls_ = std::make_unique<TlsSession>(*loop_->tls_identity());
    AwaitRequest();
    Read();
  }

  // Writes what the handler has produced, as far as the socket takes it.
  void Flush() {
    if (exchange_ && exchange_->disconnected()) return Close();
    if (blocked_) return CountUnread(WaitingBytes());
    if (!WriteUnsent() || !exchange_) return;
    if (loop_->draining) framer_.CloseAfterwards();
    if (!framer_.ended()) {
      std::string text;
      framer_.Append(exchange_->Take(), text);
      Queue(std::move(text), /*last=*/framer_.ended() && !framer_.keeps_alive());
    }
    if (WriteUnsent() && framer_.ended()) FinishResponse();
  }

  bool busy() const override { return state_ == State::kReading || state_ == State::kAnswering; }
  absl::Time idle_since() const override {
    return busy() || surplus_ ? absl::InfiniteFuture() : idle_since_;
  }
  size_t upload_bytes() const override { return upload_bytes_; }
  size_t unread_bytes() const override { return unread_bytes_; }

  void Refuse(int status, std::string_view message) override {
    StartResponse({.keep_alive = false});
    exchange_->Send(loop_->handler->Refuse(status, message));
  }

  void Close() override {
    if (state_ == State::kClosed) return;
    const auto self = shared_from_this();
    state_ = State::kClosed;
    error_code ignored;
    socket_.close(ignored);
    CountUpload(0);
    CountUnread(0);
    ClearTimeout();
    probe_timer_.cancel();
    if (exchange_) std::exchange(exchange_, nullptr)->Release(/*disconnected=*/true);
    loop_->connections.erase(self);
    if (surplus_) --loop_->surplus;
    if (loop_->connections.empty()) loop_->grace.cancel();
  }

 private:
  // In kLingering, input is discarded until the client closes. Closing a socket that has unread
  // bytes would reset the connection, and a client that is still uploading would never see its 413.
  enum class State { kIdle, kReading, kAnswering, kLingering, kClosed };

  void Read() {
    socket_.async_read_some(asio::buffer(read_buffer_),
                            [self = shared_from_this()](error_code error, size_t size) {
                              if (error == asio::error::eof) return self->EndInput();
                              if (error || self->state_ == State::kClosed) return self->Close();
                              self->Receive({self->read_buffer_.data(), size});
                              if (!self->input_ended_) self->Read();
                            });
  }

  void Receive(std::string_view bytes) {
    if (!tls_) {
      input_ += bytes;
      return Consume();
    }
    using enum TlsSession::Input;
    const TlsSession::Input result = tls_->Receive(bytes, input_, unsent_);
    if (result == kPlainHttp) return RefusePlainHttp();
    if (result == kHandshakeFailed && loop_->tls_identity()->is_for_cluster()) {
      WarnOfRefusedClient("it does not have this agent's cluster token");
    }
    if (!blocked_) WriteUnsent();
    if (result == kHandshakeFailed || result == kBroken) return Close();
    if (state_ != State::kClosed) Consume();
    if (result == kEnded) EndInput();
  }

  void RefusePlainHttp() {
    tls_.reset();
    if (!loop_->tls_identity()->is_for_cluster()) {
      return Refuse(400, "this port speaks HTTPS; start the URL with https://");
    }
    WarnOfRefusedClient("it speaks plain HTTP; if it is a controller or an agent, upgrade it");
    Refuse(400,
           "this is an agent's cluster port, which speaks only TLS; upgrade the controller or "
           "agent that calls it");
  }

  void WarnOfRefusedClient(std::string_view reason) {
    error_code ignored;
    loop_->WarnOnce(fmt::format("the cluster port refused {}: {}",
                                socket_.remote_endpoint(ignored).address().to_string(), reason));
  }

  // The client will send no more. Either it has left, or it has closed only its sending side and
  // waits for its answers. The two look the same until something is written: a client that has left
  // then resets the connection.
  void EndInput() {
    if (!busy()) return Close();
    input_ended_ = true;
    socket_.async_wait(tcp::socket::wait_error,
                       [self = shared_from_this()](error_code) { self->Close(); });
    GoOnWithoutInput();
  }

  void GoOnWithoutInput() {
    if (state_ == State::kAnswering) return Probe(kFirstProbeGap);
    if (state_ != State::kReading) return Close();
    Refuse(400, "the client closed the connection before the whole request had arrived");
  }

  // Sends a probe: a harmless byte of the response, to which a client that has left answers with a
  // reset. Probes are repeated because a proxy passes a reset on late, and because a client that is
  // waiting now may leave later.
  void Probe(std::chrono::milliseconds gap) {
    std::string probe = framer_.NextProbe();
    if (probe.empty()) return;
    Queue(std::move(probe), /*last=*/false);
    if (!blocked_) WriteUnsent();
    if (state_ == State::kClosed) return;
    probe_timer_.expires_after(gap);
    probe_timer_.async_wait([self = shared_from_this(), gap](error_code cancelled) {
      if (!cancelled && self->state_ == State::kAnswering) self->Probe(2 * gap);
    });
  }

  // Adds `text` to `unsent_`, encrypted if need be.
  void Queue(std::string text, bool last) {
    if (tls_) return tls_->Send(text, last, unsent_);
    unsent_ = unsent_.empty() ? std::move(text) : std::move(unsent_) + text;
  }

  void AwaitRequest() {
    state_ = State::kIdle;
    SetTimeout(loop_->limits.idle_timeout);
    Consume();
  }

  void Consume() {
    if (state_ == State::kIdle) {
      input_.erase(0, input_.find_first_not_of("\r\n"));  // RFC 9112, section 2.2.
      if (input_.empty()) return;
      state_ = State::kReading;
      parser_.emplace(loop_->limits.max_header_bytes, surplus_ ? 0 : loop_->limits.max_body_bytes);
      request_start_ = MonotonicNow();
    }
    if (state_ == State::kReading) return Parse();
    // Reading cannot pause, or a disconnect would go unnoticed. So if the client pipelines too
    // much, the excess is dropped and the connection closes after this response. The client must
    // send those requests again.
    if (input_.size() > loop_->limits.max_header_bytes) framer_.CloseAfterwards();
    if (!framer_.keeps_alive()) input_.clear();
  }

  void Parse() {
    RequestParser::Result result = parser_->Parse(input_);
    if (auto* complete = std::get_if<RequestParser::Complete>(&result)) {
      StartResponse(complete->framing);
      return loop_->handler->Handle(std::move(complete->request), exchange_);
    }
    if (const auto* refused = std::get_if<RequestParser::Refused>(&result)) {
      if (!surplus_ || refused->status != 413) return Refuse(refused->status, refused->message);
      return Refuse(429, fmt::format("all {} connections are in use; try again",
                                     loop_->limits.max_connections));
    }
    if (std::get<RequestParser::NeedsMore>(result).awaits_continue) {
      Queue("HTTP/1.1 100 Continue\r\n\r\n", /*last=*/false);
      if (!WriteUnsent()) return Close();
    }
    const double upload_s = static_cast<double>(parser_->used_bytes()) / kMinUploadBytesPerS;
    SetTimeout(request_start_ + loop_->limits.client_timeout + absl::Seconds(upload_s) -
               MonotonicNow());
    CountUpload(parser_->used_bytes() + input_.size());
    while (loop_->upload_bytes > loop_->limits.max_upload_bytes) {
      (*std::ranges::max_element(loop_->connections, {}, &HttpConnection::upload_bytes))
          ->Refuse(429, "too many large requests are arriving at once; try again");
    }
  }

  void CountUpload(size_t size_bytes) {
    loop_->upload_bytes += size_bytes - std::exchange(upload_bytes_, size_bytes);
    loop_->TrimIfBuffersShrank();
  }

  size_t WaitingBytes() const { return unsent_.size() + (exchange_ ? exchange_->PeekBytes() : 0); }

  void CountUnread(size_t size_bytes) {
    loop_->unread_bytes += size_bytes - std::exchange(unread_bytes_, size_bytes);
    loop_->TrimIfBuffersShrank();
    while (size_bytes > 0 && loop_->unread_bytes > loop_->limits.max_unread_bytes) {
      (*std::ranges::max_element(loop_->connections, {}, &HttpConnection::unread_bytes))->Close();
    }
  }

  void StartResponse(Framing framing) {
    state_ = State::kAnswering;
    parser_.reset();
    CountUpload(0);
    framer_ = ResponseFramer(framing);
    if (surplus_ || loop_->crowded()) framer_.CloseAfterwards();
    ClearTimeout();
    auto flush = [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->Flush();
    };
    exchange_ = std::make_shared<HttpExchange>(loop_, flush, loop_->limits.max_backlog_bytes);
  }

  // Returns whether everything went out. If not, Flush() runs again or the connection is closed.
  bool WriteUnsent() {
    error_code error;
    while (!error && sent_bytes_ < unsent_.size()) {
      sent_bytes_ += socket_.write_some(asio::buffer(unsent_) + sent_bytes_, error);
    }
    if (!error) {
      unsent_.clear();
      sent_bytes_ = 0;
      CountUnread(0);
    } else if (error == asio::error::would_block) {
      blocked_ = true;
      // The memory limits count the string's size, so its capacity, which framing may have doubled,
      // is cut to that size.
      unsent_.shrink_to_fit();
      SetTimeout(loop_->limits.client_timeout);
      socket_.async_wait(tcp::socket::wait_write, [self = shared_from_this()](error_code failed) {
        if (failed || self->state_ == State::kClosed) return self->Close();
        self->blocked_ = false;
        // A write between responses is one of TLS's own, and must not cancel the connection's
        // timeout.
        if (self->exchange_) self->ClearTimeout();
        self->Flush();
      });
      CountUnread(WaitingBytes());
    } else {
      Close();
    }
    return !error;
  }

  void FinishResponse() {
    std::exchange(exchange_, nullptr)->Release(/*disconnected=*/false);
    unsent_.shrink_to_fit();
    idle_since_ = MonotonicNow();
    if (loop_->draining) return Close();
    if (framer_.keeps_alive()) {
      AwaitRequest();
      if (input_ended_) GoOnWithoutInput();
      return;
    }
    if (input_ended_) return Close();
    state_ = State::kLingering;
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    SetTimeout(loop_->limits.client_timeout);
  }

  void SetTimeout(absl::Duration timeout) {
    ClearTimeout();
    if (surplus_) timeout = std::min(timeout, accepted_ + kSurplusTimeout - MonotonicNow());
    timer_.expires_after(absl::ToChronoNanoseconds(timeout));
    timer_.async_wait([self = shared_from_this(), number = timeout_number_](error_code error) {
      if (error || number != self->timeout_number_) return;
      if (self->state_ != State::kReading) return self->Close();
      self->Refuse(
          408, fmt::format("the request arrived too slowly: {} bytes in {}", self->upload_bytes_,
                           FormatTime(absl::Trunc(MonotonicNow() - self->request_start_,
                                                  absl::Milliseconds(100)))));
    });
  }

  void ClearTimeout() {
    // A timer that has already fired cannot be cancelled, so its handler checks this number.
    ++timeout_number_;
    timer_.cancel();
  }

  const std::shared_ptr<ServerLoop> loop_;
  tcp::socket socket_;
  std::unique_ptr<TlsSession> tls_;
  asio::steady_timer timer_{loop_->io};
  asio::steady_timer probe_timer_{loop_->io};
  uint64_t timeout_number_ = 0;
  State state_ = State::kIdle;
  const absl::Time accepted_ = MonotonicNow();
  absl::Time idle_since_ = accepted_;
  bool surplus_ = false;  // This is true if the connection arrived while the server was full.

  // The buffer is not zeroed, since that would make all of it resident.
  std::array<char, kReadBytes> read_buffer_;
  std::string input_;                    // The bytes that have been read and not yet parsed.
  std::optional<RequestParser> parser_;  // It is set while a request is being read.
  size_t upload_bytes_ = 0;              // How much of that request has arrived.
  absl::Time request_start_;
  bool input_ended_ = false;

  std::shared_ptr<HttpExchange> exchange_;  // It is set while a request is being answered.
  ResponseFramer framer_;
  std::string unsent_;
  size_t sent_bytes_ = 0;    // How much of `unsent_` has been written.
  size_t unread_bytes_ = 0;  // This is WaitingBytes() while the connection is blocked.
  bool blocked_ = false;     // This is true while the socket takes no more.
};

}  // namespace

void ServerLoop::Post(Task task) {
  const std::lock_guard lock(mutex);
  if (!stopped) asio::post(io, std::move(task));
}

void ServerLoop::TrimIfBuffersShrank() {
  const size_t held_bytes = upload_bytes + unread_bytes;
  peak_bytes = std::max(peak_bytes, held_bytes);
  if (peak_bytes - held_bytes < kTrimBytes || draining) return;
  peak_bytes = held_bytes;
  trim.expires_after(kTrimPause);
  trim.async_wait([](error_code postponed) {
    if (!postponed) malloc_trim(0);
  });
}

void ServerLoop::WarnOnce(const std::string& warning) {
  if (MonotonicNow() > warnings_expire) {
    warnings.clear();
    warnings_expire = MonotonicNow() + kWarningPeriod;
  }
  if (warnings.size() < kMaxWarnings && warnings.insert(warning).second) LogWarning("{}", warning);
}

void StartConnection(std::shared_ptr<ServerLoop> loop, tcp::socket socket) {
  std::make_shared<Connection>(std::move(loop), std::move(socket))->Start();
}

}  // namespace rekindle
