#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/cluster/report_batcher.h"
#include "core/base/clock.h"
#include "core/base/event_loop.h"
#include "core/generator.h"
#include "core/model_card.h"
#include "core/placement_log.h"
#include "net/cluster/protocol.h"
#include "net/server/http_server.h"

namespace rekindle {

// An agent's cluster port: a session for each controller. docs/protocol.md is its reference.
class ClusterService final : public HttpHandler {
 public:
  struct Options {
    std::string pool;
    std::vector<std::string> model_names;
    // Each of these is called on the server's thread or the service's, and must not block.
    std::function<bool(std::string_view token)> accepts;
    std::function<void(ServerRequest, std::shared_ptr<Responder>)> serve_blocks;
    std::function<void(const std::string&)> on_tenant;
    // Gives a request its constraint.
    std::function<Status(std::string_view grammar, GenerateRequest&)> constrain = nullptr;
  };

  // What the port's server needs, for snapshots and batches of prompts.
  static ServerLimits Limits();

  ClusterService(const ModelCard& card, Options options);
  ~ClusterService() override { Stop(); }

  // Thread-safe. The agent may report before it is attached, but no request may arrive until it is.
  void OnReport(AgentReport report);
  void Attach(Generator& agent) { agent_ = &agent; }
  // Sends what is left, ends the sessions and lets go of the agent, which may go on calling this
  // object for as long as that exists.
  void Stop();

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override;
  ServerResponse Refuse(int status, std::string_view message) override;

 private:
  struct Session {
    std::shared_ptr<Responder> responder;
    cluster::Update update;  // The next one, without the reports that all sessions get.
    absl::flat_hash_map<cluster::StreamId, std::unique_ptr<Generation>> streams;
    std::string last_grammar;
    int silent_heartbeats = 0;
  };

  void Open(const std::shared_ptr<Responder>& responder);
  void Close(const std::string& id);
  ServerResponse ApplyCommands(const std::string& id, std::string_view body);
  void Count(const cluster::Counts& counts);
  void OnEvent(const std::string& id, cluster::StreamId stream, GenerateEvent event);
  void FlushSoon(bool with_reports);
  void Flush();
  void Heartbeat();
  static void Write(Session& session, std::string_view reports);

  const Options options_;
  const std::string boot_id_;
  const std::string model_id_;
  const std::string description_;
  const std::string model_;
  Generator* agent_ = nullptr;
  PlacementLog placements_;

  // The rest belongs to `loop_`.
  ReportBatcher batcher_{MonotonicNow()};
  std::map<std::string, Session> sessions_;
  std::deque<uint64_t> recent_counts_;  // The ids of the batches.
  bool flush_is_posted_ = false;
  bool reports_are_due_ = false;
  bool report_timer_runs_ = false;
  bool stopped_ = false;
  EventLoop loop_{"cluster"};
};

}  // namespace rekindle
