#include "agent/cluster/cluster_service.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "absl/random/random.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

// The reports of ordinary steps are batched for this long. A request's start or end sends them at
// once.
constexpr absl::Duration kReportInterval = absl::Milliseconds(50);
// A session ends after this many heartbeats without a command, because a controller that is cut off
// cannot cancel its streams.
constexpr int kMaxSilentHeartbeats = 15;
// A controller may resend a batch of token counts after it reconnects. The ids of this many batches
// are remembered, which outlasts a reconnection even while other controllers go on sending batches.
constexpr size_t kCountsRemembered = 4096;

std::string RandomId() {
  absl::BitGen random;
  return fmt::format("{:016x}{:016x}", absl::Uniform<uint64_t>(random),
                     absl::Uniform<uint64_t>(random));
}

ServerResponse Answer(std::string message) {
  return {200, {{"content-type", std::string(cluster::kContentType)}}, std::move(message)};
}

std::optional<std::string> After(std::string_view prefix, const std::string& path) {
  return path.starts_with(prefix) ? std::optional(path.substr(prefix.size())) : std::nullopt;
}

}  // namespace

ServerLimits ClusterService::Limits() {
  ServerLimits limits;
  limits.max_body_bytes = limits.max_backlog_bytes = cluster::kMaxMessageBytes;
  limits.max_upload_bytes = 2 * cluster::kMaxMessageBytes;
  // Unread output needs no overall limit, because every reader holds the cluster token.
  limits.max_unread_bytes = std::numeric_limits<size_t>::max();
  return limits;
}

ClusterService::ClusterService(const ModelCard& card, Options options)
    : options_(std::move(options)),
      boot_id_(RandomId()),
      model_id_(card.Id()),
      description_(cluster::Encode(cluster::Description{.boot_id = boot_id_,
                                                        .pool = options_.pool,
                                                        .model_names = options_.model_names,
                                                        .model_id = model_id_})),
      model_(cluster::Encode(card)) {
  loop_.Post([this] { Heartbeat(); });
}

void ClusterService::OnReport(AgentReport report) {
  loop_.Post([this, report = std::move(report)]() mutable {
    if (batcher_.Add(std::move(report), MonotonicNow())) return FlushSoon(/*with_reports=*/true);
    if (std::exchange(report_timer_runs_, true)) return;
    loop_.PostAfter(kReportInterval, [this] {
      report_timer_runs_ = false;
      FlushSoon(/*with_reports=*/true);
    });
  });
}

void ClusterService::Stop() {
  loop_.Post([this] {
    stopped_ = true;
    Flush();
    while (!sessions_.empty()) Close(sessions_.begin()->first);
  });
  loop_.Stop();
}

void ClusterService::Handle(ServerRequest request, std::shared_ptr<Responder> responder) {
  const std::string& path = request.path;
  if (!options_.accepts(request.BearerToken())) {
    ServerResponse response =
        Refuse(401, "this is an agent's cluster port; it needs the cluster token");
    response.headers.emplace_back("www-authenticate", "Bearer");
    return responder->Send(std::move(response));
  }
  if (path.starts_with(cluster::kBlocksPath)) {
    return options_.serve_blocks(std::move(request), std::move(responder));
  }
  if (const auto id = After(cluster::kSessionPath, path); id && request.method == "POST") {
    return loop_.Post([this, id, body = std::move(request.body), responder] {
      responder->Send(ApplyCommands(*id, body));
    });
  }
  if (request.method == "GET") {
    if (path == cluster::kDescriptionPath) return responder->Send(Answer(description_));
    if (After(cluster::kModelPath, path) == model_id_) return responder->Send(Answer(model_));
    if (const auto id = After(cluster::kPlacementsPath, path)) {
      return responder->Send(Answer(cluster::Encode(placements_.Find(*id))));
    }
    if (const auto boot_id = After(cluster::kNewSessionPath, path)) {
      if (*boot_id != boot_id_) return responder->Send(Refuse(409, "the agent has restarted"));
      return loop_.Post([this, responder] { Open(responder); });
    }
  }
  responder->Send(Refuse(404, "this is an agent's cluster port, and it has no such route"));
}

ServerResponse ClusterService::Refuse(int status, std::string_view message) {
  return {status, {{"content-type", "text/plain; charset=utf-8"}}, std::string(message)};
}

void ClusterService::Open(const std::shared_ptr<Responder>& responder) {
  if (stopped_) return responder->Send(Refuse(503, "the agent is stopping"));
  // The pending reports go to the other sessions first, because the new session's snapshot already
  // includes them.
  reports_are_due_ = true;
  Flush();
  const std::string id = RandomId();
  Session& session = sessions_[id];
  session.responder = responder;
  session.update.session_id = id;
  responder->Begin(Answer(""));
  responder->OnDisconnect([this, id] { loop_.Post([this, id] { Close(id); }); });
  for (AgentReport& report : batcher_.Snapshot()) {
    session.update.reports.push_back(std::move(report));
    Write(session, "");
  }
  session.update.activity = batcher_.ActivityAt(MonotonicNow());
  Write(session, "");
}

void ClusterService::Close(const std::string& id) {
  if (const auto session = sessions_.extract(id)) session.mapped().responder->End();
}

ServerResponse ClusterService::ApplyCommands(const std::string& id, std::string_view body) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end()) return Refuse(404, "the session has ended");
  cluster::Commands commands;
  if (const Status status = Decode(body, commands); !status.ok()) {
    return Refuse(400, Message(status));
  }
  Session& session = found->second;
  session.silent_heartbeats = 0;
  for (auto& [stream, request] : commands.generate) {
    if (auto grammar = commands.grammars.extract(stream)) {
      if (!grammar.mapped().empty()) session.last_grammar = std::move(grammar.mapped());
      if (Status status = options_.constrain(session.last_grammar, request); !status.ok()) {
        OnEvent(id, stream, Failed{std::move(status)});
        continue;
      }
    }
    session.streams[stream] =
        agent_->Generate(std::move(request), [this, id, stream = stream](GenerateEvent event) {
          loop_.Post([this, id, stream, event = std::move(event)]() mutable {
            OnEvent(id, stream, std::move(event));
          });
        });
  }
  for (const cluster::StreamId stream : commands.cancel) session.streams.erase(stream);
  for (PlacementRecord& record : commands.placements) placements_.Add(std::move(record));
  for (const std::string& tenant : commands.tenants) options_.on_tenant(tenant);
  for (const cluster::Counts& counts : commands.counts) Count(counts);
  return Answer("");
}

void ClusterService::Count(const cluster::Counts& counts) {
  if (std::ranges::count(recent_counts_, counts.id) > 0) return;
  recent_counts_.push_back(counts.id);
  if (recent_counts_.size() > kCountsRemembered) recent_counts_.pop_front();
  const std::shared_ptr<TokenCounter> counter = agent_->token_counter();
  for (const auto& [tenant, usage] : counts.prompts) counter->CountPrompt(tenant, usage);
  for (const auto& [tenant, tokens] : counts.outputs) counter->CountOutput(tenant, tokens);
}

void ClusterService::OnEvent(const std::string& id, cluster::StreamId stream, GenerateEvent event) {
  const auto session = sessions_.find(id);
  if (session == sessions_.end()) return;
  const auto* finished = std::get_if<Finished>(&event);
  if (finished != nullptr)
    batcher_.CountHits(finished->usage.total_cached_tokens(), MonotonicNow());
  if (finished != nullptr || std::holds_alternative<Failed>(event)) {
    session->second.streams.erase(stream);
  }
  FlushSoon(/*with_reports=*/!std::holds_alternative<SampledToken>(event));
  session->second.update.events.emplace_back(stream, std::move(event));
}

// The flush runs after whatever is posted already, so that one step's tokens share a message.
void ClusterService::FlushSoon(bool with_reports) {
  reports_are_due_ |= with_reports;
  if (!std::exchange(flush_is_posted_, true)) loop_.Post([this] { Flush(); });
}

void ClusterService::Flush() {
  flush_is_posted_ = false;
  cluster::Update shared;
  if (std::exchange(reports_are_due_, false)) shared.reports = batcher_.TakeBatch();
  const std::string reports = sessions_.empty() ? "" : Encode(shared);
  for (auto& [id, session] : sessions_) {
    const cluster::Update& own = session.update;
    if (!reports.empty() || !own.events.empty() || own.activity) Write(session, reports);
  }
}

void ClusterService::Heartbeat() {
  const cluster::Activity activity = batcher_.ActivityAt(MonotonicNow());
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    auto& [id, session] = *next++;
    session.update.activity = activity;
    if (++session.silent_heartbeats <= kMaxSilentHeartbeats) continue;
    LogWarning("a controller has fallen silent; cancelling its {} streams", session.streams.size());
    Close(id);
  }
  Flush();
  loop_.PostAfter(cluster::kHeartbeatInterval, [this] { Heartbeat(); });
}

void ClusterService::Write(Session& session, std::string_view reports) {
  cluster::Update update = std::exchange(session.update, {});
  session.update.sequence = ++update.sequence;
  session.responder->Write(cluster::Frame(Encode(update).append(reports)));
}

}  // namespace rekindle
