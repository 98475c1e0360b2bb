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

// Serves an agent's cluster port. Each controller opens a session, in which it posts commands and
// reads a stream of reports and generated tokens. Peers fetch cached blocks through the same port.
// The sessions live on the service's own thread, and the public methods post to it.
class ClusterService final : public HttpHandler {
 public:
  struct Options {
    std::string pool;
    std::vector<std::string> model_names;
    // The callbacks run on the server's thread or the service's, and must not block.
    std::function<bool(std::string_view token)> accepts;
    std::function<void(ServerRequest, std::shared_ptr<Responder>)> serve_blocks;
    std::function<void(const std::string&)> on_tenant;
    // Sets a request's output constraint from the grammar that a controller sent.
    std::function<Status(std::string_view grammar, GenerateRequest&)> constrain = nullptr;
  };

  // Returns the limits that the port's server needs to carry snapshots and batches of prompts.
  static ServerLimits Limits();

  ClusterService(const ModelCard& card, Options options);
  ~ClusterService() override { Stop(); }

  // OnReport() is thread-safe, and may be called before Attach(). No request may arrive until
  // Attach() has been called.
  void OnReport(AgentReport report);
  void Attach(Generator& agent) { agent_ = &agent; }
  // Sends what is pending, ends the sessions and stops using the agent. The agent may go on calling
  // this object until the object is destroyed.
  void Stop();

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override;
  ServerResponse Refuse(int status, std::string_view message) override;

 private:
  struct Session {
    std::shared_ptr<Responder> responder;
    // The next update to send, without the reports, which all sessions share.
    cluster::Update update;
    absl::flat_hash_map<cluster::StreamId, std::unique_ptr<Generation>> streams;
    // A controller sends an empty grammar to mean the same as the last one.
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
  // Sends the session's pending update. `reports` is empty, or is an encoded Update that all
  // sessions share. It is appended as it is, since protobuf merges messages that are joined.
  static void Write(Session& session, std::string_view reports);

  const Options options_;
  const std::string boot_id_;
  const std::string model_id_;
  const std::string description_;
  const std::string model_;
  Generator* agent_ = nullptr;
  PlacementLog placements_;

  // Only the thread of `loop_` touches the members below.
  ReportBatcher batcher_{MonotonicNow()};
  std::map<std::string, Session> sessions_;
  // The ids of recent batches of token counts, so that none counts twice.
  std::deque<uint64_t> recent_counts_;
  bool flush_is_posted_ = false;
  bool reports_are_due_ = false;
  bool report_timer_runs_ = false;
  bool stopped_ = false;
  EventLoop loop_{"cluster"};
};

}  // namespace rekindle
