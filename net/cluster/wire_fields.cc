#include "net/cluster/wire_fields.h"

namespace rekindle::cluster {

Status Parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return OkStatus();
  return InvalidArgument("the bytes are no {}", message.GetTypeName());
}

PerTier<int> ReadByTier(const google::protobuf::RepeatedField<int>& counts) {
  PerTier<int> tiers;
  for (int i = 0; i < std::min<int>(counts.size(), kTiers.size()); ++i) {
    tiers.values[i] = BoundedCount(counts[i]);
  }
  return tiers;
}

void WriteSampling(const SamplingParams& sampling, wire::Sampling& out) {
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

StatusOr<SamplingParams> ReadSampling(const wire::Sampling& in) {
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

void WriteUsage(const Usage& usage, wire::Usage& out) {
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_output_tokens(usage.output_tokens);
  Fill(usage.cached_tokens.values, out.mutable_cached_tokens());
  out.set_computed_tokens(usage.computed_tokens);
  out.set_prefill_s(usage.device.prefill_s);
  out.set_restore_s(usage.device.restore_s);
  out.set_decode_s(usage.device.decode_s);
  out.set_dollars(usage.dollars);
}

Usage ReadUsage(const wire::Usage& in) {
  return {
      BoundedCount(in.prompt_tokens()),
      BoundedCount(in.output_tokens()),
      ReadByTier(in.cached_tokens()),
      BoundedCount(in.computed_tokens()),
      {BoundedAmount(in.prefill_s()), BoundedAmount(in.restore_s()), BoundedAmount(in.decode_s())},
      BoundedAmount(in.dollars())};
}

}  // namespace rekindle::cluster
