#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/base/fair_share.h"
#include "core/generator.h"
#include "net/client/http_client.h"
#include "net/cluster/protocol.h"
#include "net/cluster/token_count_outbox.h"

namespace rekindle::cluster {

// Says how a controller reaches one agent's cluster port. Only the client's thread may call its
// methods.
struct AgentEndpoint {
  ClientRequest RequestFor(std::string path) const;
  // GETs `path`. Any HTTP status but 200 is an error, which quotes the agent's response.
  void Fetch(std::string path, absl::Duration timeout,
             std::function<void(StatusOr<std::string>)> done) const;

  HttpClient* client = nullptr;
  HttpUrl url;
  std::function<std::string()> token;
  std::shared_ptr<TokenCountOutbox> counts = std::make_shared<TokenCountOutbox>();
};

// A controller's side of its session with an agent. One connection brings the agent's reports and
// the events of all streams, in one order. Any fault ends the session for good, and fails its
// streams as Unavailable.
//
// Generate(), the handle that it returns and Send() are thread-safe. Only the client's thread may
// call the other methods, and callbacks run there.
class Session final : public Generator, public std::enable_shared_from_this<Session> {
 public:
  struct Listener {
    // The update's events are delivered once this has returned.
    std::function<void(Update&)> on_update;
    std::function<void(const Status&)> on_end;  // This is called before the streams fail.
  };

  Session(AgentEndpoint endpoint, Listener listener)
      : endpoint_(std::move(endpoint)), listener_(std::move(listener)) {}

  void Open(const std::string& boot_id);
  void End(const Status& reason);
  // Says that `elapsed` has passed, and ends the session if the agent has now been silent for
  // `timeout`. Time in which nobody calls this, as when the process is paused, does not count.
  void Tick(absl::Duration elapsed, absl::Duration timeout);

  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;
  std::shared_ptr<TokenCounter> token_counter() override { return endpoint_.counts; }
  // Sends placement records or tenants. Streams go through Generate() instead.
  void Send(const Commands& commands);

 private:
  class Stream;

  // Once this many bytes of requests are waiting to be sent, further requests get a 429. FairShare
  // lets the total exceed its limit, so this is set well below the size of the largest message.
  static constexpr int64_t kMaxUnsentBytes = kMaxMessageBytes / 8;

  void Start(StreamId id, GenerateRequest request, EventSink sink);
  void Receive(std::string_view piece);
  Status Apply(std::string_view message);
  void Queue(const std::string& commands);
  void PostIfDue();
  void PostCommands();

  const AgentEndpoint endpoint_;
  const Listener listener_;
  std::atomic<StreamId> last_stream_ = 0;

  Status ended_;
  std::string id_;  // It is empty until the first update arrives.
  std::string last_grammar_;
  uint64_t sequence_ = 0;
  std::string received_;
  std::string unsent_;
  FairShare unsent_requests_{kMaxUnsentBytes};
  std::optional<HttpClient::ExchangeId> updates_;
  std::optional<HttpClient::ExchangeId> post_;
  absl::Duration since_heard_;
  absl::Duration since_spoken_;
  absl::flat_hash_map<StreamId, EventSink> sinks_;
};

}  // namespace rekindle::cluster
