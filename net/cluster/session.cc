#include "net/cluster/session.h"

#include <limits>
#include <utility>

#include "core/base/units.h"
#include "core/portable_constraint.h"

namespace rekindle::cluster {
namespace {

constexpr absl::Duration kPostTimeout = absl::Seconds(30);
constexpr size_t kMaxRefusalBytes = 300;

Status Outcome(const StatusOr<int>& http_status, std::string_view body) {
  if (!http_status.ok() || *http_status == 200) return http_status.status();
  if (*http_status == 401) return PermissionDenied("it refuses this controller's cluster token");
  return {*http_status == 404 ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          fmt::format("it answers {}: {}", *http_status, body.substr(0, kMaxRefusalBytes))};
}

HttpClient::ExchangeId SendAndCollect(HttpClient& client, ClientRequest request,
                                      std::function<void(StatusOr<std::string>)> done) {
  const auto body = std::make_shared<std::string>();
  request.on_body = [body](int, std::string_view piece) { *body += piece; };
  request.on_end = [body, done = std::move(done)](const StatusOr<int>& http_status) {
    const Status outcome = Outcome(http_status, *body);
    outcome.ok() ? done(std::move(*body)) : done(outcome);
  };
  return client.Send(std::move(request));
}

}  // namespace

ClientRequest AgentEndpoint::RequestFor(std::string path) const {
  ClientRequest request;
  request.server = url;
  request.path = url.path + std::move(path);
  request.cluster_token = token();
  request.max_body_bytes = kMaxMessageBytes;
  request.keep_connection = 5 * kHeartbeatInterval;
  return request;
}

void AgentEndpoint::Fetch(std::string path, absl::Duration timeout,
                          std::function<void(StatusOr<std::string>)> done) const {
  ClientRequest request = RequestFor(std::move(path));
  request.timeout = timeout;
  SendAndCollect(*client, std::move(request), std::move(done));
}

class Session::Stream final : public Generation {
 public:
  Stream(std::shared_ptr<Session> session, StreamId id) : session_(std::move(session)), id_(id) {}
  ~Stream() override {
    session_->endpoint_.client->Post([session = session_, id = id_] {
      Commands commands;
      commands.cancel = {id};
      if (session->sinks_.contains(id)) session->Queue(Encode(commands));
    });
  }

 private:
  const std::shared_ptr<Session> session_;
  const StreamId id_;
};

void Session::Open(const std::string& boot_id) {
  ClientRequest request = endpoint_.RequestFor(std::string(kNewSessionPath) + boot_id);
  request.max_body_bytes = std::numeric_limits<uint64_t>::max();
  const auto self = shared_from_this();
  request.on_body = [self](int http_status, std::string_view piece) {
    http_status == 200 ? self->Receive(piece) : self->End(Outcome(http_status, piece));
  };
  request.on_end = [self](const StatusOr<int>& http_status) {
    const Status outcome = Outcome(http_status, "");
    self->End(outcome.ok() ? absl::CancelledError("it ended the session") : outcome);
  };
  updates_ = endpoint_.client->Send(std::move(request));
  endpoint_.counts->SetOnDue([weak = weak_from_this()] {
    if (const auto session = weak.lock()) {
      session->endpoint_.client->Post([session] { session->PostIfDue(); });
    }
  });
}

void Session::End(const Status& reason) {
  if (!ended_.ok()) return;
  const auto self = shared_from_this();
  ended_ = Unavailable("the agent was lost: {}", Message(reason));
  if (updates_) endpoint_.client->Abandon(*updates_);
  if (post_) endpoint_.client->Abandon(*post_);
  listener_.on_end(reason);
  for (const auto& [id, sink] : std::exchange(sinks_, {})) sink(Failed{ended_});
}

void Session::Tick(absl::Duration elapsed, absl::Duration timeout) {
  since_heard_ += elapsed;
  since_spoken_ += elapsed;
  if (since_heard_ > timeout) return End(Unavailable("it was silent for {}", FormatTime(timeout)));
  if (since_spoken_ >= kHeartbeatInterval) PostCommands();
}

std::unique_ptr<Generation> Session::Generate(GenerateRequest request, EventSink sink) {
  const StreamId id = ++last_stream_;
  endpoint_.client->Post(
      [self = shared_from_this(), id, request = std::move(request),
       sink = std::move(sink)]() mutable { self->Start(id, std::move(request), std::move(sink)); });
  return std::make_unique<Stream>(shared_from_this(), id);
}

void Session::Start(StreamId id, GenerateRequest request, EventSink sink) {
  if (!ended_.ok()) return sink(Failed{ended_});
  Commands commands;
  if (request.constraint != nullptr) {
    const auto* portable = dynamic_cast<const PortableConstraint*>(request.constraint.get());
    if (portable == nullptr) {
      return sink(Failed{Unimplemented("this constraint cannot be sent to another process")});
    }
    const std::string& grammar = portable->Encode();
    commands.grammars[id] = grammar == last_grammar_ ? "" : grammar;
  }
  const std::string tenant = request.tenant;
  commands.generate.emplace_back(id, std::move(request));
  const std::string bytes = Encode(commands);
  if (!unsent_requests_.Admits(tenant, std::ssize(bytes))) {
    return sink(Failed{ResourceExhausted("requests are waiting to be sent; try again")});
  }
  unsent_requests_.Add(tenant, std::ssize(bytes));
  if (std::string& grammar = commands.grammars[id]; !grammar.empty()) {
    last_grammar_ = std::move(grammar);
  }
  sinks_.emplace(id, std::move(sink));
  Queue(bytes);
}

void Session::Send(const Commands& commands) {
  endpoint_.client->Post(
      [self = shared_from_this(), bytes = Encode(commands)] { self->Queue(bytes); });
}

void Session::Receive(std::string_view piece) {
  since_heard_ = absl::ZeroDuration();
  received_ += piece;
  std::string_view rest = received_;
  while (ended_.ok()) {
    const StatusOr<std::optional<std::string_view>> message = TakeFrame(rest);
    if (message.ok() && !*message) break;
    if (const Status status = message.ok() ? Apply(**message) : message.status(); !status.ok()) {
      End(status);
    }
  }
  received_.erase(0, received_.size() - rest.size());
}

Status Session::Apply(std::string_view message) {
  Update update;
  RETURN_IF_ERROR(Decode(message, update));
  if (update.sequence != ++sequence_) {
    return DataLoss("update {} came in place of {}", update.sequence, sequence_);
  }
  if (sequence_ == 1) id_ = update.session_id;
  listener_.on_update(update);
  for (auto& [stream, event] : update.events) {
    const auto sink = sinks_.find(stream);
    if (sink == sinks_.end()) continue;
    const bool last =
        std::holds_alternative<Finished>(event) || std::holds_alternative<Failed>(event);
    sink->second(std::move(event));
    if (last) sinks_.erase(sink);
  }
  PostIfDue();
  return OkStatus();
}

void Session::Queue(const std::string& commands) {
  unsent_ += commands;
  PostCommands();
}

void Session::PostIfDue() {
  if (!unsent_.empty() || endpoint_.counts->is_due()) PostCommands();
}

// Only one POST is in flight at a time, which keeps the commands in order. Those that are queued
// meanwhile share the next POST.
void Session::PostCommands() {
  if (!ended_.ok() || id_.empty() || post_) return;
  since_spoken_ = absl::ZeroDuration();
  ClientRequest request = endpoint_.RequestFor(std::string(kSessionPath) + id_);
  request.content_type = kContentType;
  Commands commands;
  if (auto counts = endpoint_.counts->Batch()) commands.counts.push_back(*std::move(counts));
  request.body = std::exchange(unsent_, {}).append(Encode(commands));
  unsent_requests_ = FairShare(kMaxUnsentBytes);
  request.timeout = kPostTimeout;
  post_ = SendAndCollect(*endpoint_.client, std::move(request),
                         [self = shared_from_this()](const StatusOr<std::string>& answer) {
                           self->post_.reset();
                           if (!answer.ok()) return self->End(answer.status());
                           self->endpoint_.counts->Confirm();
                           self->PostIfDue();
                         });
}

}  // namespace rekindle::cluster
