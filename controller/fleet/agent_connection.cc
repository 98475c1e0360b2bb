#include "controller/fleet/agent_connection.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

constexpr absl::Duration kRetryInterval = absl::Milliseconds(500);
// If the controller cannot read an agent's model, it waits longer, since each try fetches and
// parses the model card again.
constexpr absl::Duration kUnreadableModelInterval = absl::Seconds(30);

// Ids become parts of URL paths, so they may have only letters and digits.
bool IsId(const std::string& text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isalnum);
}

StatusOr<cluster::Description> ReadDescription(const StatusOr<std::string>& bytes) {
  if (absl::IsPermissionDenied(bytes.status())) {
    return PermissionDenied(
        "it refuses this controller's cluster token; give both the same --cluster-token-file");
  }
  if (!bytes.ok() && !absl::IsNotFound(bytes.status())) return bytes.status();
  cluster::Description description;
  if (!bytes.ok() || !Decode(*bytes, description).ok() || !IsId(description.boot_id) ||
      !IsId(description.model_id)) {
    return Unavailable("what answers is not an agent's cluster port");
  }
  if (std::ranges::count(description.versions, cluster::kVersion) == 0) {
    return Unavailable(
        "it speaks protocol version {} and this controller {}; upgrade the older one",
        fmt::join(description.versions, " and "), cluster::kVersion);
  }
  return description;
}

}  // namespace

AgentConnection::AgentConnection(std::string name, cluster::AgentEndpoint endpoint,
                                 absl::Duration timeout, ModelCardCache& models, Listener listener)
    : name_(std::move(name)),
      endpoint_(std::move(endpoint)),
      timeout_(timeout),
      models_(models),
      listener_(std::move(listener)) {}

void AgentConnection::Tick(absl::Duration elapsed) {
  if (session_) return session_->Tick(elapsed, timeout_);
  until_next_try_ -= elapsed;
  if (until_next_try_ > absl::ZeroDuration()) return;
  until_next_try_ = absl::InfiniteDuration();
  endpoint_.Fetch(std::string(cluster::kDescriptionPath), timeout_,
                  std::bind_front(&AgentConnection::OnDescription, shared_from_this()));
}

void AgentConnection::Close() {
  closed_ = true;
  if (session_) session_->End(absl::CancelledError("it was removed"));
}

void AgentConnection::OnDescription(const StatusOr<std::string>& bytes) {
  if (closed_) return;
  const StatusOr<cluster::Description> description = ReadDescription(bytes);
  if (!description.ok()) return TryAgainLater(description.status());
  models_.Get(endpoint_, description->model_id,
              [self = shared_from_this(), description = *description](const auto& model) {
                if (self->closed_) return;
                model.ok() ? self->Open(description, *model) : self->TryAgainLater(model.status());
              });
}

// The session's callbacks may hold `this`, because the session is ended before this object is
// destroyed, and calls nothing after that.
void AgentConnection::Open(const cluster::Description& description,
                           std::shared_ptr<const ModelCardCache::Model> model) {
  session_ = std::make_shared<cluster::Session>(
      endpoint_, cluster::Session::Listener{std::bind_front(&AgentConnection::OnUpdate, this),
                                            [this](const Status& reason) {
                                              session_.reset();
                                              listener_.on_end();
                                              TryAgainLater(reason);
                                            }});
  listener_.on_open(description, std::move(model), session_);
  session_->Open(description.boot_id);
}

void AgentConnection::OnUpdate(cluster::Update& update) {
  if (update.sequence == 1) {
    last_error_.clear();
    LogInfo("agent {} is connected", name_);
  }
  has_tried_ |= update.activity.has_value();
  listener_.on_update(update);
}

void AgentConnection::TryAgainLater(const Status& reason) {
  has_tried_ = true;
  until_next_try_ = absl::IsFailedPrecondition(reason) ? kUnreadableModelInterval : kRetryInterval;
  if (last_error_ == Message(reason)) return;
  last_error_ = Message(reason);
  if (absl::IsCancelled(reason)) return LogInfo("agent {} has left: {}", name_, last_error_);
  LogWarning("agent {} is out of service: {}", name_, last_error_);
}

}  // namespace rekindle
