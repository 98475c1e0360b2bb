#include "engine/check/forward_check.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <span>

#include "engine/check/blocking.h"
#include "engine/check/reference.h"
#include "engine/check/stored_kv.h"
#include "engine/models/rope.h"
#include "engine/models/transformer.h"

namespace rekindle {
namespace {

using enum Activation;

constexpr uint64_t kSeed = 1;
// The checked layers are put between unused ones, because a backend may skip work in the last
// layer, and a wrong layer offset would not show in the first.
constexpr int kSpareLayers = 1;

// Rounding to BF16 errs by at most 2^-8 of a value, and no kernel rounds more than three times on
// the way to a result. The terms of a sum can cancel, so the tolerance applies to the value plus
// the row's RMS.
constexpr double kTolerance = 4.0 / 256;

std::string_view NameOf(const KernelCall& call, const ReferenceKernels::Row& row) {
  switch (call.kernel) {
    case Kernel::kEmbed:
      return "embedding";
    case Kernel::kNorm:
      return "RMSNorm";
    case Kernel::kAddAndNorm:
      return "residual + RMSNorm";
    case Kernel::kMatMul:
      return call.out == kLogits ? "logits product" : "matrix product";
    case Kernel::kSwiGlu:
      return "SwiGLU";
    case Kernel::kRotate:
      return "RoPE + KV write";
    case Kernel::kAttend:
      return row.slice->tokens.size() == 1 ? "decode attention" : "prefill attention";
    case Kernel::kKeepRows:
      return "row gathering";
  }
  return "";
}

// Returns the worst error as a fraction of the tolerance, which is widened by `slack`.
StatusOr<double> CompareRow(std::span<const float> got, std::span<const float> wanted,
                            float slack = 0) {
  double squares = 0;
  for (const float value : wanted) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(wanted.size()));
  double worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double error =
        std::abs(got[i] - wanted[i]) / (kTolerance * (std::abs(wanted[i]) + rms) + slack);
    if (!(error <= 1)) return Internal("element {} is {:.5}, not {:.5}", i, got[i], wanted[i]);
    worst = std::max(worst, error);
  }
  return worst;
}

class ForwardCheck {
 public:
  ForwardCheck(Device& device, KvBlockFormat format, const ForwardCase& test,
               CheckedKernels& checked)
      : device_(device), format_(format), test_(test), shape_(test.shape), checked_(checked) {
    references_.reserve(test.steps.size());
    for (const Step& step : test.steps) references_.emplace_back(shape_, step, kv_);
  }

  Status Run() {
    const std::unique_ptr<Device> host = NewReferenceDevice();
    ASSIGN_OR_RETURN(const auto reference, RandomTransformer(shape_, test_.features, kSeed, *host));
    ASSIGN_OR_RETURN(const auto network, RandomTransformer(shape_, test_.features, kSeed, device_));
    for (const KernelCall& call : ListCalls(*network)) {
      const auto is_it = [&](const KernelCall& other) { return other.index == call.index; };
      const FilteredNetwork alone(*reference, is_it, kSpareLayers);
      for (ReferenceKernels& kernels : references_) alone.Forward(kernels);
      RETURN_IF_ERROR(RunUpTo(*network, call));
      if (call.kernel == test_.ends_after) break;
    }
    return OkStatus();
  }

 private:
  Status RunUpTo(const Network& whole, const KernelCall& call) {
    const auto is_due = [&](const KernelCall& other) { return other.index <= call.index; };
    const FilteredNetwork network(whole, is_due, kSpareLayers);
    BackendLimits limits = LimitsFor(test_.steps);
    limits.spreads_work = test_.spreads_work;
    ASSIGN_OR_RETURN(const auto backend, device_.NewBackend(network, limits));
    for (size_t i = 0; i < test_.steps.size(); ++i) {
      ReferenceKernels& reference = references_[i];
      const Status ran = RunAndWait(*backend, test_.steps[i]).status();
      if (reference.rows().empty()) {
        RETURN_IF_ERROR(ran);
        continue;
      }
      RETURN_IF_ERROR(WithContext(ran, fmt::format("kernel \"{}\"", Name(call, reference, 0))));
      if (call.kernel == Kernel::kAddAndNorm || call.kernel == Kernel::kKeepRows) {
        RETURN_IF_ERROR(Compare(*backend, call, kResidual, reference));
      }
      RETURN_IF_ERROR(Compare(*backend, call, call.out, reference));
    }
    if (call.kernel != Kernel::kRotate) return OkStatus();
    if (format_ == KvBlockFormat::kGpu)
      return CompareKv(*backend, network.shape(), NameOf(call, {}));
    if (shape_.kv_type == KvType::k8Bit) RoundReferenceKv();
    return OkStatus();
  }

  // Rounds the reference's KV to 8 bits when the device's own values cannot be read. Otherwise that
  // rounding alone would use up attention's tolerance.
  void RoundReferenceKv() {
    for (auto& [place, page] : kv_) {
      for (size_t first = 0; first < page.size(); first += shape_.head_size) {
        if (!std::isnan(page[first]))
          RoundToBytes(std::span(page).subspan(first, shape_.head_size));
      }
    }
  }

  static std::string_view Name(const KernelCall& call, const ReferenceKernels& reference,
                               size_t row) {
    return NameOf(call, reference.rows()[row]);
  }

  Status Compare(Backend& backend, const KernelCall& call, Activation activation,
                 ReferenceKernels& reference) {
    const size_t rows = reference.rows().size();
    const size_t width = ActivationWidth(activation, shape_);
    std::vector<float> got = backend.ReadActivation(activation, static_cast<int>(rows));
    if (got.size() != rows * width) return Internal("cannot read the device's activations");
    // Only the queries are rotated in place.
    const size_t compared =
        call.kernel == Kernel::kRotate ? ActivationWidth(kAttended, shape_) : width;
    std::vector<float>& wanted = reference.values(activation);
    for (size_t row = 0; row < rows; ++row) {
      RETURN_IF_ERROR(
          Note(Name(call, reference, row),
               CompareRow({&got[row * width], compared}, {&wanted[row * width], compared}),
               fmt::format("position {}", reference.rows()[row].position())));
    }
    wanted = std::move(got);
    return OkStatus();
  }

  Status CompareKv(Backend& backend, const ModelShape& stored, std::string_view name) {
    ASSIGN_OR_RETURN(const auto host,
                     device_.AllocateHost(kBlockTokens * stored.kv_bytes_per_token()));
    std::vector<float> got(shape_.head_size);
    for (auto& [place, page] : kv_) {
      const auto [layer, block] = place;
      RETURN_IF_ERROR(CopyToHostAndWait(backend, block, host->bytes()));
      for (size_t first = 0; first < page.size(); first += got.size()) {
        if (std::isnan(page[first])) continue;
        ReadGpuVector(host->bytes(), shape_.kv_type, (layer * page.size() + first) / got.size(),
                      got);
        const std::span<const float> wanted = {&page[first], got.size()};
        const float slack = shape_.kv_type == KvType::k8Bit ? ByteRoundingError(wanted) : 0;
        RETURN_IF_ERROR(Note(name, CompareRow(got, wanted, slack),
                             fmt::format("row {} of block {}", first / got.size(), block)));
        std::ranges::copy(got, &page[first]);
      }
    }
    return OkStatus();
  }

  Status Note(std::string_view name, const StatusOr<double>& error, std::string_view where) {
    if (!error.ok()) {
      return KernelDiffers(name, fmt::format("at {} with head size {}, {}", where, shape_.head_size,
                                             Message(error.status())));
    }
    checked_.Add(name, *error);
    return OkStatus();
  }

  Device& device_;
  const KvBlockFormat format_;
  const ForwardCase& test_;
  const ModelShape& shape_;
  CheckedKernels& checked_;
  ReferenceKv kv_;
  std::vector<ReferenceKernels> references_;  // One for each step.
};

}  // namespace

void CheckedKernels::Add(std::string_view name, double error) {
  const auto entry = std::ranges::find(entries, name, &Entry::name);
  if (entry == entries.end()) {
    entries.push_back({std::string(name), error});
  } else {
    entry->worst_error = std::max(entry->worst_error, error);
  }
}

Status KernelDiffers(std::string_view name, std::string_view how) {
  return Internal("kernel \"{}\" differs from the reference: {}", name, how);
}

ModelShape OneLayerShape(int hidden, int intermediate, int heads, int kv_heads, int head_size,
                         int vocab) {
  return {1,     hidden,   intermediate,
          heads, kv_heads, head_size,
          vocab, 1e-5F,    RopeFrequencies(head_size, 10000)};
}

Slice SliceOf(int sequence, int position, int tokens, int vocab, bool samples) {
  constexpr int kBlocksEach = kCheckBlocks / kCheckSequences;
  REKINDLE_CHECK(sequence < kCheckSequences && BlocksFor(position + tokens) <= kBlocksEach);
  Slice slice;
  slice.position = position;
  std::mt19937 random(position * kCheckSequences + sequence);
  for (int i = 0; i < tokens; ++i) slice.tokens.push_back(static_cast<Token>(random() % vocab));
  for (int i = 0; i < BlocksFor(position + tokens); ++i) {
    slice.blocks.push_back((5 * i + 3) % kBlocksEach * kCheckSequences + sequence);
  }
  if (samples) slice.sample.emplace();
  return slice;
}

BackendLimits LimitsFor(const std::vector<Step>& steps) {
  BackendLimits limits;
  for (const Step& step : steps) {
    int tokens = 0;
    for (const Slice& slice : step.slices) {
      const auto count = static_cast<int>(slice.tokens.size());
      tokens += count;
      limits.context_tokens = std::max(limits.context_tokens, slice.position + count);
      limits.blocks = std::max(limits.blocks, std::ranges::max(slice.blocks) + 1);
    }
    limits.step_tokens = std::max(limits.step_tokens, tokens);
    limits.step_slices = std::max(limits.step_slices, static_cast<int>(step.slices.size()));
  }
  return limits;
}

Status CheckForward(Device& device, KvBlockFormat format, const ForwardCase& test,
                    CheckedKernels& checked) {
  return ForwardCheck(device, format, test, checked).Run();
}

}  // namespace rekindle
