#include "net/cluster/protocol.h"

#include <cluster.pb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace rekindle::cluster {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int kMaxEngines = 4096;

Status Parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return OkStatus();
  return InvalidArgument("the bytes are no {}", message.GetTypeName());
}

template <typename Range>
auto ToVector(const Range& range) {
  return std::vector(range.begin(), range.end());
}

template <typename Range, typename Field>
void Fill(const Range& range, Field* field) {
  field->Add(range.begin(), range.end());
}

// These bounds are far above any true value, and keep the cost model's arithmetic from overflowing.
constexpr int kMaxCount = 1 << 24;
constexpr int64_t kMaxTotal = int64_t{1} << 50;
constexpr int64_t kMaxBlockBytes = int64_t{1} << 32;

int Count(int value) { return std::clamp(value, 0, kMaxCount); }
int64_t Total(int64_t value) { return std::clamp<int64_t>(value, 0, kMaxTotal); }
double Amount(double value, double max = kMaxTotal) {
  return std::isfinite(value) ? std::clamp(value, 0.0, max) : 0;
}

// A later release may know more tiers.
PerTier<int> ByTier(const google::protobuf::RepeatedField<int>& counts) {
  PerTier<int> tiers;
  for (int i = 0; i < std::min<int>(counts.size(), kTiers.size()); ++i) {
    tiers.values[i] = Count(counts[i]);
  }
  return tiers;
}

void Write(const Link& link, wire::Link& out) {
  out.set_bytes_per_s(link.bytes_per_s);
  out.set_queued_bytes(link.queued_bytes);
  out.set_usable(link.usable);
}

Link Read(const wire::Link& in) {
  Link link;
  link.bytes_per_s = std::max(1.0, Amount(in.bytes_per_s()));
  link.queued_bytes = Total(in.queued_bytes());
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
  out.set_promised_blocks(load.promised_blocks);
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
  out.set_slice_s(load.slice_s);
  out.set_queued_steps(load.queued_steps);
}

EngineLoad Read(const wire::Load& in) {
  EngineLoad load;
  load.ready = in.ready();
  load.queue_full = in.queue_full();
  load.evacuate = in.evacuate();
  load.running = Count(in.running());
  load.waiting = Count(in.waiting());
  load.max_running = std::max(1, Count(in.max_running()));
  load.target_ttft_s = Amount(in.target_ttft_s());
  load.preemptions = Total(in.preemptions());
  load.block_bytes = std::clamp<int64_t>(in.block_bytes(), 0, kMaxBlockBytes);
  load.blocks = std::max(1, Count(in.blocks()));
  load.pinned_blocks = Count(in.pinned_blocks());
  load.free_blocks = Count(in.free_blocks());
  load.promised_blocks = Total(in.promised_blocks());
  load.step_time.fixed_s = Amount(in.step_fixed_s());
  load.step_time.token_s = Amount(in.step_token_s());
  load.step_time.decode_context_s = Amount(in.step_decode_context_s());
  load.step_time.prefill_pair_s = Amount(in.step_prefill_pair_s());
  load.backlog_s = Amount(in.backlog_s());
  load.decode_step_s = Amount(in.decode_step_s());
  load.utilisation = Amount(in.utilisation());
  load.expected_output_tokens = Amount(in.expected_output_tokens(), kMaxCount);
  load.cached_fraction = Amount(in.cached_fraction());
  load.host_link = Read(in.host_link());
  load.accepted = Total(in.accepted());
  load.longest_prefill_s = Amount(in.longest_prefill_s());
  load.slice_s = Amount(in.slice_s());
  load.queued_steps = Count(in.queued_steps());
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
  if (in.has_load()) report.engine = {in.engine(), Read(in.load())};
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

void Write(const SamplingParams& sampling, wire::Sampling& out) {
  out.set_temperature(sampling.temperature);
  out.set_top_p(sampling.top_p);
  out.set_top_k(sampling.top_k);
  out.set_min_p(sampling.min_p);
  out.set_presence_penalty(sampling.presence_penalty);
  out.set_frequency_penalty(sampling.frequency_penalty);
  out.set_repetition_penalty(sampling.repetition_penalty);
  for (const auto& [token, bias] : sampling.logit_bias) {
    wire::Sampling::Bias& entry = *out.add_logit_bias();
    entry.set_token(token);
    entry.set_bias(bias);
  }
  out.set_seed(sampling.seed);
  out.set_max_tokens(sampling.max_tokens);
  out.set_min_tokens(sampling.min_tokens);
  Fill(sampling.stop_tokens, out.mutable_stop_tokens());
  if (sampling.top_logprobs) out.set_top_logprobs(*sampling.top_logprobs);
}

StatusOr<SamplingParams> Read(const wire::Sampling& in) {
  const bool finite =
      std::isfinite(in.temperature() + in.top_p() + in.min_p() + in.presence_penalty() +
                    in.frequency_penalty() + in.repetition_penalty());
  const auto is_share = [](float value) { return value >= 0 && value <= 1; };
  const auto is_finite = [](const auto& entry) { return std::isfinite(entry.bias()); };
  if (!finite || !std::all_of(in.logit_bias().begin(), in.logit_bias().end(), is_finite) ||
      !is_share(in.top_p()) || !is_share(in.min_p()) || in.temperature() < 0 ||
      in.repetition_penalty() <= 0 || in.top_k() < 0 || in.max_tokens() < 0 ||
      in.top_logprobs() < 0 || in.top_logprobs() > kMaxTopLogprobs) {
    return InvalidArgument("a sampling parameter is out of range");
  }
  SamplingParams sampling;
  sampling.temperature = in.temperature();
  sampling.top_p = in.top_p();
  sampling.top_k = in.top_k();
  sampling.min_p = in.min_p();
  sampling.presence_penalty = in.presence_penalty();
  sampling.frequency_penalty = in.frequency_penalty();
  sampling.repetition_penalty = in.repetition_penalty();
  for (const auto& entry : in.logit_bias())
    sampling.logit_bias.emplace_back(entry.token(), entry.bias());
  sampling.seed = in.seed();
  sampling.max_tokens = in.max_tokens();
  sampling.min_tokens = in.min_tokens();
  sampling.stop_tokens = ToVector(in.stop_tokens());
  if (in.has_top_logprobs()) sampling.top_logprobs = in.top_logprobs();
  return sampling;
}

void Write(const GenerateRequest& request, wire::Generate& out) {
  out.set_id(request.id);
  out.set_model_digest(request.model_digest);
  Fill(request.prompt, out.mutable_prompt());
  Fill(request.generated, out.mutable_generated());
  Write(request.sampling, *out.mutable_sampling());
  out.set_tenant(request.tenant);
  out.set_salt(request.salt);
  out.set_session(request.session);
  out.set_priority(request.priority);
  out.set_prefetch_only(request.prefetch_only);
  out.set_engine(request.engine.value_or(-1));
  out.set_was_accepted(request.was_accepted);
  if (!request.peer) return;
  out.set_peer_url(request.peer->url);
  out.set_peer_blocks(request.peer->blocks);
}

StatusOr<GenerateRequest> Read(const wire::Generate& in) {
  GenerateRequest request;
  request.id = in.id();
  request.model_digest = in.model_digest();
  request.prompt = ToVector(in.prompt());
  request.generated = ToVector(in.generated());
  ASSIGN_OR_RETURN(request.sampling, Read(in.sampling()));
  request.tenant = in.tenant();
  request.salt = in.salt();
  request.session = in.session();
  request.priority = in.priority();
  request.prefetch_only = in.prefetch_only();
  request.engine = in.engine();
  request.was_accepted = in.was_accepted();
  if (in.peer_blocks() > 0) request.peer = {in.peer_url(), in.peer_blocks()};
  return request;
}

void Write(const Usage& usage, wire::Usage& out) {
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_output_tokens(usage.output_tokens);
  Fill(usage.cached_tokens.values, out.mutable_cached_tokens());
  out.set_computed_tokens(usage.computed_tokens);
  out.set_prefill_s(usage.device.prefill_s);
  out.set_restore_s(usage.device.restore_s);
  out.set_decode_s(usage.device.decode_s);
  out.set_dollars(usage.dollars);
}

Usage Read(const wire::Usage& in) {
  return {Count(in.prompt_tokens()),
          Count(in.output_tokens()),
          ByTier(in.cached_tokens()),
          Count(in.computed_tokens()),
          {Amount(in.prefill_s()), Amount(in.restore_s()), Amount(in.decode_s())},
          Amount(in.dollars())};
}

void Write(const Counts& counts, wire::Counts& out) {
  out.set_id(counts.id);
  for (const auto& [tenant, usage] : counts.prompts) {
    wire::Counts::Prompt& entry = *out.add_prompts();
    entry.set_tenant(tenant);
    Write(usage, *entry.mutable_usage());
  }
  for (const auto& [tenant, tokens] : counts.outputs) {
    wire::Counts::Output& entry = *out.add_outputs();
    entry.set_tenant(tenant);
    entry.set_tokens(tokens);
  }
}

Counts Read(const wire::Counts& in) {
  Counts counts;
  counts.id = in.id();
  for (const auto& entry : in.prompts())
    counts.prompts.emplace_back(entry.tenant(), Read(entry.usage()));
  for (const auto& entry : in.outputs()) counts.outputs[entry.tenant()] = Total(entry.tokens());
  return counts;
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
  Write(token.usage, *out.mutable_usage());
}

void Write(const Finished& finished, wire::Event& event) {
  wire::Event::Finished& out = *event.mutable_finished();
  out.set_reason(static_cast<uint32_t>(finished.reason));
  Write(finished.usage, *out.mutable_usage());
}

void Write(const Failed& failed, wire::Event& event) {
  event.mutable_failed()->set_code(failed.status.raw_code());
  event.mutable_failed()->set_message(std::string(Message(failed.status)));
}

// Nothing for a kind of event that a later release added.
std::optional<GenerateEvent> Read(const wire::Event& event) {
  switch (event.what_case()) {
    case wire::Event::kAccepted:
      return Accepted{event.accepted()};
    case wire::Event::kToken: {
      const wire::Event::Token& in = event.token();
      SampledToken token{in.token(), in.logprob(), {}, Read(in.usage())};
      for (const auto& top : in.top()) token.top.push_back({top.token(), top.logprob()});
      return token;
    }
    case wire::Event::kFinished: {
      const wire::Event::Finished& in = event.finished();
      const auto last = static_cast<uint32_t>(FinishReason::kCancelled);
      return Finished{static_cast<FinishReason>(std::min(in.reason(), last)), Read(in.usage())};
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

void Write(const PlacementRecord& record, wire::Placement& out) {
  out.set_stream_id(record.stream_id);
  out.set_tenant(record.tenant);
  out.set_attempt(record.attempt);
  out.set_resumed_tokens(record.resumed_tokens);
  for (const PlacementRecord::Candidate& candidate : record.candidates) {
    wire::Placement::Candidate& entry = *out.add_candidates();
    entry.set_engine(candidate.engine);
    entry.set_wait_s(candidate.cost.wait_s);
    entry.set_transfer_s(candidate.cost.transfer_s);
    entry.set_compute_s(candidate.cost.compute_s);
    entry.set_memory_s(candidate.cost.memory_s);
    entry.set_interference_s(candidate.cost.interference_s);
    Fill(candidate.held_blocks.values, entry.mutable_held_blocks());
  }
  out.set_predicted_ttft_s(record.predicted_ttft_s);
  if (record.actual_ttft_s) out.set_actual_ttft_s(*record.actual_ttft_s);
}

PlacementRecord Read(const wire::Placement& in) {
  PlacementRecord record;
  record.stream_id = in.stream_id();
  record.tenant = in.tenant();
  record.attempt = in.attempt();
  record.resumed_tokens = in.resumed_tokens();
  for (const wire::Placement::Candidate& entry : in.candidates()) {
    const RequestCost cost{entry.wait_s(), entry.transfer_s(), entry.compute_s(), entry.memory_s(),
                           entry.interference_s()};
    record.candidates.push_back({entry.engine(), cost, ByTier(entry.held_blocks())});
  }
  record.predicted_ttft_s = in.predicted_ttft_s();
  if (in.has_actual_ttft_s()) record.actual_ttft_s = in.actual_ttft_s();
  return record;
}

}  // namespace

std::string Encode(const Description& description) {
  wire::Description out;
  Fill(description.versions, out.mutable_versions());
  out.set_boot_id(description.boot_id);
  out.set_pool(description.pool);
  Fill(description.model_names, out.mutable_model_names());
  out.set_model_id(description.model_id);
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, Description& description) {
  wire::Description in;
  RETURN_IF_ERROR(Parse(bytes, in));
  description = {ToVector(in.versions()), in.boot_id(), in.pool(), ToVector(in.model_names()),
                 in.model_id()};
  if (description.model_names.empty()) return InvalidArgument("the description names no model");
  return OkStatus();
}

std::string Encode(const ModelCard& card) {
  wire::Model out;
  out.set_digest(card.digest);
  out.set_max_model_len(card.max_model_len);
  out.set_vocab_size(card.vocab_size);
  Fill(card.end_tokens, out.mutable_end_tokens());
  Write(card.sampling_defaults, *out.mutable_sampling_defaults());
  for (const auto& [name, content] : card.text_files) {
    wire::Model::File& file = *out.add_text_files();
    file.set_name(name);
    file.set_content(content);
  }
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, ModelCard& card) {
  wire::Model in;
  RETURN_IF_ERROR(Parse(bytes, in));
  card.digest = in.digest();
  card.max_model_len = in.max_model_len();
  card.vocab_size = in.vocab_size();
  card.end_tokens = ToVector(in.end_tokens());
  ASSIGN_OR_RETURN(card.sampling_defaults, Read(in.sampling_defaults()));
  for (const auto& file : in.text_files()) card.text_files[file.name()] = file.content();
  return OkStatus();
}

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
    update.activity = {absl::Seconds(Amount(in.activity().idle_s())),
                       Total(in.activity().cached_blocks()),
                       Total(in.activity().recent_hit_tokens())};
  }
  return OkStatus();
}

std::string Encode(const Commands& commands) {
  wire::Commands out;
  for (const auto& [stream, request] : commands.generate) {
    wire::Generate& entry = *out.add_generate();
    entry.set_stream(stream);
    Write(request, entry);
    if (const auto grammar = commands.grammars.find(stream); grammar != commands.grammars.end()) {
      entry.set_grammar(grammar->second);
      entry.set_same_grammar(grammar->second.empty());
    }
  }
  Fill(commands.cancel, out.mutable_cancel());
  for (const PlacementRecord& record : commands.placements) Write(record, *out.add_placements());
  Fill(commands.tenants, out.mutable_tenants());
  for (const Counts& counts : commands.counts) Write(counts, *out.add_counts());
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, Commands& commands) {
  wire::Commands in;
  RETURN_IF_ERROR(Parse(bytes, in));
  for (const wire::Generate& entry : in.generate()) {
    ASSIGN_OR_RETURN(GenerateRequest request, Read(entry));
    commands.generate.emplace_back(entry.stream(), std::move(request));
    if (entry.same_grammar() || !entry.grammar().empty()) {
      commands.grammars[entry.stream()] = entry.grammar();
    }
  }
  commands.cancel = ToVector(in.cancel());
  for (const wire::Placement& entry : in.placements()) commands.placements.push_back(Read(entry));
  commands.tenants = ToVector(in.tenants());
  for (const wire::Counts& entry : in.counts()) commands.counts.push_back(Read(entry));
  return OkStatus();
}

std::string Encode(const std::vector<PlacementRecord>& placements) {
  wire::Placements out;
  for (const PlacementRecord& record : placements) Write(record, *out.add_placements());
  return out.SerializeAsString();
}

Status Decode(std::string_view bytes, std::vector<PlacementRecord>& placements) {
  wire::Placements in;
  RETURN_IF_ERROR(Parse(bytes, in));
  for (const wire::Placement& entry : in.placements()) placements.push_back(Read(entry));
  return OkStatus();
}

BlockKey KeyFromHalf(uint64_t half) {
  return std::bit_cast<BlockKey>(std::array<uint64_t, 2>{half, 0});
}

std::string Frame(std::string_view message) {
  const auto length = std::bit_cast<std::array<char, 4>>(static_cast<uint32_t>(message.size()));
  return std::string(length.data(), length.size()).append(message);
}

StatusOr<std::optional<std::string_view>> TakeFrame(std::string_view& bytes) {
  uint32_t length = 0;
  if (bytes.size() < sizeof length) return std::optional<std::string_view>();
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > kMaxMessageBytes) return InvalidArgument("a message claims {} bytes", length);
  if (bytes.size() < sizeof length + length) return std::optional<std::string_view>();
  const std::string_view message = bytes.substr(sizeof length, length);
  bytes.remove_prefix(sizeof length + length);
  return std::optional(message);
}

}  // namespace rekindle::cluster
