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

// How a controller reaches one agent's cluster port. For the client's thread only.
struct AgentEndpoint {
  ClientRequest RequestFor(std::string path) const;
  // Any HTTP status but 200 is an error, in the agent's words.
  void Fetch(std::string path, absl::Duration timeout,
             std::function<void(StatusOr<std::string>)> done) const;

  HttpClient* client = nullptr;
  HttpUrl url;
  std::function<std::string()> token;
  std::shared_ptr<TokenCountOutbox> counts = std::make_shared<TokenCountOutbox>();
};

// A controller's side of its session with an agent: every stream, and the agent's reports, in one
// order. Any fault ends the session for good and fails its streams as Unavailable. Generate(), its
// result and Send() are thread-safe; the rest is for the client's thread, where callbacks run.
class Session final : public Generator, public std::enable_shared_from_this<Session> {
 public:
  struct Listener {
    // The update's events are delivered once this has returned.
    std::function<void(Update&)> on_update;
    std::function<void(const Status&)> on_end;  // Before the streams fail.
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
  // For placements and tenants.
  void Send(const Commands& commands);

 private:
  class Stream;

  // Requests beyond this get a 429. It leaves room in a message for many tenants' shares.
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
  std::string id_;  // Empty until the first update.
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
