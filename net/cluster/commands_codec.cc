// Encodes and decodes Commands, which a controller sends an agent, and the placement records that
// travel in them and are read back later.
#include <utility>

#include "net/cluster/protocol.h"
#include "net/cluster/wire_fields.h"

namespace rekindle::cluster {
namespace {

void Write(const GenerateRequest& request, wire::Generate& out) {
  out.set_id(request.id);
  out.set_model_digest(request.model_digest);
  Fill(request.prompt, out.mutable_prompt());
  Fill(request.generated, out.mutable_generated());
  WriteSampling(request.sampling, *out.mutable_sampling());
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
  ASSIGN_OR_RETURN(request.sampling, ReadSampling(in.sampling()));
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

void Write(const Counts& counts, wire::Counts& out) {
  out.set_id(counts.id);
  for (const auto& [tenant, usage] : counts.prompts) {
    wire::Counts::Prompt& entry = *out.add_prompts();
    entry.set_tenant(tenant);
    WriteUsage(usage, *entry.mutable_usage());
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
    counts.prompts.emplace_back(entry.tenant(), ReadUsage(entry.usage()));
  for (const auto& entry : in.outputs())
    counts.outputs[entry.tenant()] = BoundedTotal(entry.tokens());
  return counts;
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
    record.candidates.push_back({entry.engine(), cost, ReadByTier(entry.held_blocks())});
  }
  record.predicted_ttft_s = in.predicted_ttft_s();
  if (in.has_actual_ttft_s()) record.actual_ttft_s = in.actual_ttft_s();
  return record;
}

}  // namespace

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

}  // namespace rekindle::cluster
