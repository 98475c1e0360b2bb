#include "engine/check/kernel_check.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/check/blocking.h"
#include "engine/check/hybrid_check.h"
#include "engine/check/packed_check.h"
#include "engine/sampling/sample_token.h"
#include "engine/weights/load_model.h"

namespace rekindle {
namespace {

constexpr std::string_view kSampling = "sampling";
constexpr std::string_view kCarrying = "carried tokens";
constexpr std::string_view kCopying = "block copies";

// Returns a step of prompts, a mixed step, and a decode step that a CUDA graph would have to pad.
std::vector<Step> ShortSteps(int vocab) {
  const auto slice = [&](int sequence, int position, int tokens, bool samples = true) {
    return SliceOf(sequence, position, tokens, vocab, samples);
  };
  return {{{}, {slice(0, 0, 21, false), slice(1, 0, 1), slice(2, 0, 5)}},
          {{}, {slice(1, 1, 1), slice(0, 21, 9), slice(3, 0, 2, false), slice(2, 5, 1)}},
          {{}, {slice(2, 6, 1), slice(0, 30, 1), slice(1, 2, 1)}}};
}

// Returns steps whose contexts are long enough for a GPU to cut them into ranges and merge the
// results.
std::vector<Step> LongSteps(int vocab) {
  const auto slice = [&](int sequence, int position, int tokens) {
    return SliceOf(sequence, position, tokens, vocab, true);
  };
  return {{{}, {slice(0, 0, 317), slice(1, 0, 63)}},
          {{}, {slice(0, 317, 128)}},
          {{}, {slice(1, 63, 1), slice(0, 445, 19)}},
          {{}, {slice(0, 464, 1), slice(1, 64, 1)}}};
}

std::vector<SampleSpec> VariedSampleSpecs(int vocab) {
  std::vector<SampleSpec> samples(kCheckSequences);
  for (int i = 0; i < kCheckSequences; ++i) {
    samples[i].temperature = i < 2 ? 0 : 0.2F + 0.1F * static_cast<float>(i);
    samples[i].uniform = 0.03F + 0.13F * static_cast<float>(i);
  }
  samples[0].top_logprobs = kMaxTopLogprobs;
  for (Token token = 0; token < vocab; token += 3) {
    samples[1].edits.push_back({token, 1.3F, token % 2 == 0 ? 2.5F : -INFINITY});
  }
  samples[1].edits[1].add = NAN;
  samples[3].top_k = 40;
  samples[4].top_p = 0.6F;
  samples[5].min_p = 0.1F;
  samples[6].mask.assign((vocab + 31) / 32, 0x80010400);
  samples[7].edits = samples[1].edits;
  samples[7].mask = samples[6].mask;
  samples[7].top_k = 300;
  samples[7].top_p = 0.9F;
  samples[7].top_logprobs = 2;
  return samples;
}

// Checks sampling, carried tokens and block copies, on a model whose vocabulary fills the GPU
// sampler's largest thread block.
class SamplingCheck {
 public:
  static constexpr int kVocab = 20011;

  SamplingCheck() {
    for (const SampleSpec& sample : VariedSampleSpecs(kVocab)) {
      const auto sequence = static_cast<int>(step_.slices.size());
      step_.slices.emplace_back(SliceOf(sequence, 0, 1, kVocab, true)).sample = sample;
    }
  }

  Status Run(Device& device, KvType kv_type, CheckedKernels& checked) {
    ExampleShape shape = OneLayerShape(32, 32, 1, 1, 64, kVocab);
    shape.kv_type = kv_type;
    shape.tied_embeddings = true;
    ASSIGN_OR_RETURN(const Model model, RandomModel(ExampleProgram(shape), 1, device));
    ASSIGN_OR_RETURN(const auto host, device.AllocateHost(2 * model.program.kv.page_bytes()));
    BackendLimits limits = LimitsFor({step_});
    limits.context_tokens = 2;
    ASSIGN_OR_RETURN(const auto backend, device.NewBackend(model, limits));
    RETURN_IF_ERROR(CheckSampling(*backend));
    RETURN_IF_ERROR(CheckCarrying(*backend));
    RETURN_IF_ERROR(CheckCopying(*backend, host->bytes()));
    for (const std::string_view name : {kSampling, kCarrying, kCopying}) checked.Add(name, 0);
    return OkStatus();
  }

 private:
  Status CheckSampling(Backend& backend) {
    ASSIGN_OR_RETURN(sampled_, RunAndWait(backend, step_));
    const std::vector<float> logits = backend.ReadLogits();
    if (logits.size() != sampled_.size() * kVocab)
      return Internal("cannot read the device's logits");
    for (size_t row = 0; row < sampled_.size(); ++row) {
      RETURN_IF_ERROR(
          CheckSample({&logits[row * kVocab], kVocab}, *step_.slices[row].sample, sampled_[row]));
    }
    return OkStatus();
  }

  Status CheckCarrying(Backend& backend) {
    constexpr int kFrom = 5;
    Slice slice = SliceOf(0, 1, 1, kVocab, true);
    slice.carried_from = kFrom;
    RETURN_IF_ERROR(RunAndWait(backend, {{}, {slice}}).status());
    const std::vector<float> carried = backend.ReadLogits();
    slice.carried_from.reset();
    slice.tokens = {sampled_[kFrom].token};
    RETURN_IF_ERROR(RunAndWait(backend, {{}, {slice}}).status());
    if (backend.ReadLogits() == carried) return OkStatus();
    return KernelDiffers(kCarrying, "the logits are not those of the token that was drawn");
  }

  Status CheckCopying(Backend& backend, std::span<std::byte> host) {
    const std::span<std::byte> sent = host.first(host.size() / 2);
    const std::span<std::byte> back = host.last(host.size() / 2);
    for (size_t i = 0; i < sent.size(); ++i) sent[i] = static_cast<std::byte>(i % 251);
    RETURN_IF_ERROR(CopyToDeviceAndWait(backend, sent, 1));
    RETURN_IF_ERROR(RunAndWait(backend, {{{.from = 1, .to = 2}}, step_.slices}).status());
    RETURN_IF_ERROR(CopyToHostAndWait(backend, 2, back));
    if (std::ranges::equal(sent, back)) return OkStatus();
    return KernelDiffers(kCopying, "a block that was loaded, copied and stored has changed");
  }

  Step step_;
  std::vector<SampledToken> sampled_;
};

bool CouldSample(std::span<const float> logits, const SampleSpec& sample, Token token) {
  // This allows for some tens of FP32 rounding errors in a sum of probabilities that comes to 1.
  constexpr float kSlack = 1e-5F;
  for (const float filter_shift : {0.0F, -kSlack, kSlack}) {
    SampleSpec near = sample;
    if (sample.top_p < 1) near.top_p += filter_shift;
    near.min_p *= 1 + filter_shift;
    for (const float uniform_shift : {0.0F, -kSlack, kSlack}) {
      // `uniform` may exceed 1 here. That selects the last token that is kept, just as a device
      // does when rounding leaves its sum short.
      near.uniform = std::max(sample.uniform + uniform_shift, 0.0F);
      if (SampleToken(logits, near).token == token) return true;
    }
  }
  return false;
}

}  // namespace

Status CheckSample(std::span<const float> logits, const SampleSpec& sample,
                   const SampledToken& got) {
  const SampledToken wanted = SampleToken(logits, sample);
  if (!CouldSample(logits, sample, got.token)) {
    return KernelDiffers(kSampling, fmt::format("drew token {}, not {}", got.token, wanted.token));
  }
  const auto near = [](float a, float b) { return std::abs(a - b) <= 1e-4F * (1 + std::abs(b)); };
  const auto alike = [&](const TokenLogprob& a, const TokenLogprob& b) {
    return a.token == b.token && near(a.logprob, b.logprob);
  };
  if (!std::ranges::equal(got.top, wanted.top, alike) ||
      (got.token == wanted.token && !near(got.logprob, wanted.logprob))) {
    return KernelDiffers(kSampling, "the log-probabilities are wrong");
  }
  return OkStatus();
}

KernelSet KernelsUsedBy(const Program& program) {
  KernelSet kernels = {.kv_type = program.kv.type(), .hybrids = HybridShapesLike(program)};
  for (const Weight& weight : program.weights) {
    if (weight.role == WeightRole::kVector) continue;
    if (weight.experts > 0) {
      kernels.experts.insert(weight.encoding.format);
    } else if (weight.encoding.format != WeightFormat::kFloat) {
      kernels.packed.insert(weight.encoding.format);
    }
  }
  return kernels;
}

KernelSet AllKernels(KvType kv_type) {
  using enum WeightFormat;
  return {kv_type,
          {kFp8, kInt8, kInt4, kMxfp4},
          {kFloat, kFp8, kInt8, kInt4, kMxfp4},
          AllHybridShapes(kv_type)};
}

StatusOr<CheckedKernels> CheckKernels(Device& device, KvBlockFormat format,
                                      const KernelSet& kernels) {
  const KvType kv_type = kernels.kv_type;
  ExampleShape biased = OneLayerShape(72, 104, 6, 2, 64, 251);
  biased.qkv_bias = biased.output_bias = true;
  ExampleShape normed = OneLayerShape(264, 40, 2, 1, 128, 128);
  normed.head_norms = true;
  CheckedKernels checked;
  for (const ExampleShape& shape : {biased, normed}) {
    ForwardCase test = {shape, {}};
    test.shape.kv_type = kv_type;
    test.steps = ShortSteps(test.shape.vocab);
    RETURN_IF_ERROR(CheckForward(device, format, test, checked));
    test.steps = LongSteps(test.shape.vocab);
    test.ends_after = op::Attention::kName;
    RETURN_IF_ERROR(CheckForward(device, format, test, checked));
    test.spreads_work = false;
    RETURN_IF_ERROR(CheckForward(device, format, test, checked));
  }
  // These steps are large enough that a GPU adds a product straight to the residual, and that
  // Hopper fuses SwiGLU with its product. The two widths select its two sizes of tile.
  for (const int intermediate : {248, 216}) {
    ForwardCase test = {.shape = OneLayerShape(72, intermediate, 1, 1, 64, 64),
                        .steps = {{{}, {SliceOf(0, 0, 379, 64, false)}}},
                        .ends_after = op::GatedLinear::kName,
                        .spreads_work = false};
    test.shape.layers = 2;
    test.shape.scaled = intermediate == 216;
    test.shape.kv_type = kv_type;
    RETURN_IF_ERROR(CheckForward(device, format, test, checked));
  }
  ExampleShape scaled = OneLayerShape(40, 8, 2, 1, 64, 45);
  scaled.kv_type = kv_type;
  scaled.scaled = true;
  RETURN_IF_ERROR(CheckForward(device, format, {scaled, ShortSteps(scaled.vocab)}, checked));
  RETURN_IF_ERROR(SamplingCheck().Run(device, kv_type, checked));
  for (const WeightFormat packed : kernels.packed) {
    RETURN_IF_ERROR(CheckPackedKernels(device, format, kv_type, packed, checked));
  }
  for (const WeightFormat experts : kernels.experts) {
    RETURN_IF_ERROR(CheckExpertKernels(device, format, kv_type, experts, checked));
  }
  for (const HybridShape& hybrid : kernels.hybrids) {
    RETURN_IF_ERROR(CheckHybridKernels(device, format, hybrid, checked));
  }
  return checked;
}

}  // namespace rekindle
