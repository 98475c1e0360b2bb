#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "controller/fleet/model_card_cache.h"
#include "net/cluster/session.h"

namespace rekindle {

// Keeps a session open with one agent. It asks for the agent's description, gets its model card and
// opens the session. After any fault it starts over, and logs the reason unless that is the same as
// last time. Only the HTTP client's thread may use it.
class AgentConnection : public std::enable_shared_from_this<AgentConnection> {
 public:
  // Updates come only between on_open and on_end.
  struct Listener {
    std::function<void(const cluster::Description&, std::shared_ptr<const ModelCardCache::Model>,
                       std::shared_ptr<cluster::Session>)>
        on_open;
    std::function<void(cluster::Update&)> on_update;
    std::function<void()> on_end;
  };

  // An agent that is silent for `timeout` counts as lost.
  AgentConnection(std::string name, cluster::AgentEndpoint endpoint, absl::Duration timeout,
                  ModelCardCache& models, Listener listener);

  // Says that `elapsed` has passed. The first call starts connecting.
  void Tick(absl::Duration elapsed);
  // Ends the session. The listener hears nothing after this has returned.
  void Close();

  const cluster::AgentEndpoint& endpoint() const { return endpoint_; }
  // Returns null while no session is open.
  cluster::Session* session() const { return session_.get(); }
  // Returns true once the agent's whole state has arrived, or a try to connect has failed.
  bool has_tried() const { return has_tried_; }

 private:
  void OnDescription(const StatusOr<std::string>& bytes);
  void Open(const cluster::Description& description,
            std::shared_ptr<const ModelCardCache::Model> model);
  void OnUpdate(cluster::Update& update);
  void TryAgainLater(const Status& reason);

  const std::string name_;
  const cluster::AgentEndpoint endpoint_;
  const absl::Duration timeout_;
  ModelCardCache& models_;
  const Listener listener_;

  std::shared_ptr<cluster::Session> session_;
  absl::Duration until_next_try_;  // It is infinite during a try and while a session is open.
  std::string last_error_;         // The last error that was logged.
  bool has_tried_ = false;
  bool closed_ = false;
};

}  // namespace rekindle
