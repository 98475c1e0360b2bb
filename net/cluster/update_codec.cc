// Encodes and decodes Update: the reports and the stream events that an agent sends a controller.
#include <algorithm>
#include <optional>
#include <variant>

#include "net/cluster/protocol.h"
#include "net/cluster/wire_fields.h"

namespace rekindle::cluster {
namespace {

constexpr int kMaxEngines = 4096;
constexpr int64_t kMaxBlockBytes = int64_t{1} << 32;
// A checkpoint's pages number at most this many, so that its bytes cannot overflow.
constexpr int64_t kMaxCheckpointPages = kMaxCount;

void Write(const Link& link, wire::Link& out) {
  out.set_bytes_per_s(link.bytes_per_s);
  out.set_queued_bytes(link.queued_bytes);
  out.set_usable(link.usable);
}

Link Read(const wire::Link& in) {
  Link link;
  link.bytes_per_s = std::max(1.0, BoundedAmount(in.bytes_per_s()));
  link.queued_bytes = BoundedTotal(in.queued_bytes());
  link.usable = in.usable();
  return link;
}

void Write(const EngineLoad& load, wire::Load& out) {
  out.set_ready(load.ready);
  out.set_queue_full(load.queue_full);
  out.set_evacuate(load.evacuate);
  out.set_running(load.running);
  out.set_waiting(load.waiting);
  out.set_max_running(load.max_running);
  out.set_target_ttft_s(load.target_ttft_s);
  out.set_preemptions(load.preemptions);
  out.set_block_bytes(load.block_bytes);
  out.set_blocks(load.blocks);
  out.set_pinned_blocks(load.pinned_blocks);
  out.set_free_blocks(load.free_blocks);
  out.set_expected_extra_blocks(load.expected_extra_blocks);
  out.set_step_fixed_s(load.step_time.fixed_s);
  out.set_step_token_s(load.step_time.token_s);
  out.set_step_decode_context_s(load.step_time.decode_context_s);
  out.set_step_prefill_pair_s(load.step_time.prefill_pair_s);
  out.set_backlog_s(load.backlog_s);
  out.set_decode_step_s(load.decode_step_s);
  out.set_utilisation(load.utilisation);
  out.set_expected_output_tokens(load.expected_output_tokens);
  out.set_cached_fraction(load.cached_fraction);
  Write(load.host_link, *out.mutable_host_link());
  out.set_accepted(load.accepted);
  out.set_longest_prefill_s(load.longest_prefill_s);
  out.set_prefill_budget_s(load.prefill_budget_s);
  out.set_queued_steps(load.queued_steps);
  out.set_lacks_full_group(load.shape.full_pages == 0);
  out.set_window_pages(load.shape.window_pages);
  out.set_window_tokens(load.shape.window_tokens);
  out.set_state_pages(load.shape.state_pages);
}

// A shape is not clamped as other numbers are, because pages' keys depend on it.
StatusOr<CacheShape> ReadShape(const wire::Load& in) {
  const CacheShape shape = {.full_pages = in.lacks_full_group() ? 0 : 1,
                            .window_pages = in.window_pages(),
                            .window_tokens = in.window_tokens(),
                            .state_pages = in.state_pages()};
  const bool has_window = shape.window_pages > 0;
  const int64_t window_blocks = shape.window_tokens / kBlockTokens + 2;
  if (std::min({shape.window_pages, shape.window_tokens, shape.state_pages}) < 0 ||
      has_window != (shape.window_tokens > 0) || (shape.full_pages == 0 && !has_window) ||
      window_blocks * shape.window_pages + shape.state_pages > kMaxCheckpointPages) {
    return InvalidArgument(
        "a report has an impossible cache shape: {} full pages, {} window pages for {} tokens, and "
        "{} state pages",
        shape.full_pages, shape.window_pages, shape.window_tokens, shape.state_pages);
  }
  return shape;
}

StatusOr<EngineLoad> Read(const wire::Load& in) {
  EngineLoad load;
  ASSIGN_OR_RETURN(load.shape, ReadShape(in));
  load.step_time.window = AttentionWindow::Of(load.shape);
  load.ready = in.ready();
  load.queue_full = in.queue_full();
  load.evacuate = in.evacuate();
  load.running = BoundedCount(in.running());
  load.waiting = BoundedCount(in.waiting());
  load.max_running = std::max(1, BoundedCount(in.max_running()));
  load.target_ttft_s = BoundedAmount(in.target_ttft_s());
  load.preemptions = BoundedTotal(in.preemptions());
  load.block_bytes = std::clamp<int64_t>(in.block_bytes(), 0, kMaxBlockBytes);
  load.blocks = std::max(1, BoundedCount(in.blocks()));
  load.pinned_blocks = BoundedCount(in.pinned_blocks());
  load.free_blocks = BoundedCount(in.free_blocks());
  load.expected_extra_blocks = BoundedTotal(in.expected_extra_blocks());
  load.step_time.fixed_s = BoundedAmount(in.step_fixed_s());
  load.step_time.token_s = BoundedAmount(in.step_token_s());
  load.step_time.decode_context_s = BoundedAmount(in.step_decode_context_s());
  load.step_time.prefill_pair_s = BoundedAmount(in.step_prefill_pair_s());
  load.backlog_s = BoundedAmount(in.backlog_s());
  load.decode_step_s = BoundedAmount(in.decode_step_s());
  load.utilisation = BoundedAmount(in.utilisation());
  load.expected_output_tokens = BoundedAmount(in.expected_output_tokens(), kMaxCount);
  load.cached_fraction = BoundedAmount(in.cached_fraction());
  load.host_link = Read(in.host_link());
  load.accepted = BoundedTotal(in.accepted());
  load.longest_prefill_s = BoundedAmount(in.longest_prefill_s());
  load.prefill_budget_s = BoundedAmount(in.prefill_budget_s());
  load.queued_steps = BoundedCount(in.queued_steps());
  return load;
}

void Write(const AgentReport& report, wire::Report& out) {
  if (report.engine) {
    out.set_engine(report.engine->index);
    Write(report.engine->load, *out.mutable_load());
  }
  wire::Report::Blocks* run = nullptr;
  for (const BlockChange& change : report.changes) {
    const auto tier = static_cast<uint32_t>(change.tier);
    if (run == nullptr || run->tier() != tier || run->held() != change.held) {
      run = out.add_changes();
      run->set_tier(tier);
      run->set_held(change.held);
    }
    run->add_keys(change.key.Short());
  }
  if (!report.links) return;
  for (const Link& link : report.links->values) Write(link, *out.add_links());
}

StatusOr<AgentReport> Read(const wire::Report& in) {
  if (in.engine() < 0 || in.engine() >= kMaxEngines) {
    return InvalidArgument("a report is of engine {}", in.engine());
  }
  AgentReport report;
  if (in.has_load()) {
    ASSIGN_OR_RETURN(const EngineLoad load, Read(in.load()));
    report.engine = {in.engine(), load};
  }
  for (const wire::Report::Blocks& run : in.changes()) {
    if (run.tier() >= kTiers.size()) continue;
    for (const uint64_t key : run.keys()) {
      report.changes.push_back({KeyFromHalf(key), kTiers[run.tier()], run.held()});
    }
  }
  if (in.links_size() > 0) report.links.emplace();
  for (int i = 0; i < std::min<int>(in.links_size(), kTiers.size()); ++i) {
    report.links->values[i] = Read(in.links(i));
  }
  return report;
}

void Write(const Accepted& accepted, wire::Event& out) { out.set_accepted(accepted.engine); }

void Write(const SampledToken& token, wire::Event& event) {
  wire::Event::Token& out = *event.mutable_token();
  out.set_token(token.token);
  out.set_logprob(token.logprob);
  for (const TokenLogprob& top : token.top) {
    wire::Event::Logprob& entry = *out.add_top();
    entry.set_token(top.token);
    entry.set_logprob(top.logprob);
  }
  WriteUsage(token.usage, *out.mutable_usage());
}

void Write(const Finished& finished, wire::Event& event) {
  wire::Event::Finished& out = *event.mutable_finished();
  out.set_reason(static_cast<uint32_t>(finished.reason));
  WriteUsage(finished.usage, *out.mutable_usage());
}

void Write(const Failed& failed, wire::Event& event) {
  event.mutable_failed()->set_code(failed.status.raw_code());
  event.mutable_failed()->set_message(std::string(Message(failed.status)));
}

// Returns nothing for a kind of event that a later release added.
std::optional<GenerateEvent> Read(const wire::Event& event) {
  switch (event.what_case()) {
    case wire::Event::kAccepted:
      return Accepted{event.accepted()};
    case wire::Event::kToken: {
      const wire::Event::Token& in = event.token();
      SampledToken token{in.token(), in.logprob(), {}, ReadUsage(in.usage())};
      for (const auto& top : in.top()) token.top.push_back({top.token(), top.logprob()});
      return token;
    }
    case wire::Event::kFinished: {
      const wire::Event::Finished& in = event.finished();
      const auto last = static_cast<uint32_t>(FinishReason::kCancelled);
      return Finished{static_cast<FinishReason>(std::min(in.reason(), last)),
                      ReadUsage(in.usage())};
    }
    case wire::Event::kFailed: {
      const int code = std::clamp(event.failed().code(), 1, 16);
      return Failed{Status(static_cast<absl::StatusCode>(code), event.failed().message())};
    }
    case wire::Event::WHAT_NOT_SET:
      break;
  }
  return std::nullopt;
}

}  // namespace

std::string Encode(const Update& update) {
  wire::Update out;
  out.set_sequence(update.sequence);
  out.set_session_id(update.session_id);
  for (const AgentReport& report : update.reports) Write(report, *out.add_reports());
  for (const auto& [stream, event] : update.events) {
    wire::Event& entry = *out.add_events();
    entry.set_stream(stream);
    std::visit([&](const auto& what) { Write(what, entry); }, event);
  }
  if (update.activity) {
    wire::Activity& activity = *out.mutable_activity();
    activity.set_idle_s(absl::ToDoubleSeconds(update.activity->idle));
    activity.set_cached_blocks(update.activity->cached_blocks);
    activity.set_recent_hit_tokens(update.activity->recent_hit_tokens);
  }
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, Update& update) {
  wire::Update in;
  RETURN_IF_ERROR(Parse(bytes, in));
  update.sequence = in.sequence();
  update.session_id = in.session_id();
  for (const wire::Report& report : in.reports()) {
    ASSIGN_OR_RETURN(update.reports.emplace_back(), Read(report));
  }
  for (const wire::Event& entry : in.events()) {
    if (auto event = Read(entry)) update.events.emplace_back(entry.stream(), *std::move(event));
  }
  if (in.has_activity()) {
    update.activity = {absl::Seconds(BoundedAmount(in.activity().idle_s())),
                       BoundedTotal(in.activity().cached_blocks()),
                       BoundedTotal(in.activity().recent_hit_tokens())};
  }
  return OkStatus();
}

}  // namespace rekindle::cluster
