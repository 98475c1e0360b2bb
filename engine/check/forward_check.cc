#include "engine/check/forward_check.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <span>
#include <variant>

#include "engine/bf16.h"
#include "engine/check/blocking.h"
#include "engine/check/filtered_model.h"
#include "engine/check/kernel_name.h"
#include "engine/check/reference.h"
#include "engine/check/stored_kv.h"
#include "engine/check/tolerances.h"
#include "engine/weights/load_model.h"

namespace rekindle {
namespace {

// The checked layers are put between unused ones, because a wrong layer offset would not show in
// the first. That would change the pages of a model with several groups, which has to have several
// layers of its own instead.
int SpareLayers(const Program& program) { return program.kv.shape().is_plain() ? 1 : 0; }

std::span<const float> NthRow(std::span<const float> matrix, size_t row, size_t width) {
  return matrix.empty() ? matrix : matrix.subspan(row * width, width);
}

class ModelCheck {
 public:
  ModelCheck(Device& device, KvBlockFormat format, const ModelCase& test, CheckedKernels& checked)
      : device_(device),
        format_(format),
        test_(test),
        reference_(FilterModel(
            test.reference, [](int /*index*/, const Op& /*op*/) { return true; },
            SpareLayers(test.model.program))),
        program_(reference_.program),
        checked_(checked) {
    steps_.reserve(test.steps.size());
    for (const Step& step : test.steps) steps_.emplace_back(reference_, step, kv_);
  }

  Status Run() {
    for (int index = 0; index < std::ssize(program_.ops); ++index) {
      const Op& op = program_.ops[index];
      for (ReferenceStep& step : steps_) step.Run(op);
      if (const auto* attention = std::get_if<op::Attention>(&op)) WidenPrefill(*attention);
      if (index >= test_.first_checked) RETURN_IF_ERROR(RunUpTo(index));
      if (NameOf(op) == test_.ends_after) break;
    }
    return OkStatus();
  }

 private:
  Status RunUpTo(int last) {
    const Op& op = program_.ops[last];
    const Model model = FilterModel(
        test_.model, [&](int index, const Op& /*op*/) { return index <= last; },
        SpareLayers(test_.model.program));
    BackendLimits limits = LimitsFor(test_.steps);
    limits.spreads_work = test_.spreads_work;
    ASSIGN_OR_RETURN(const auto backend, device_.NewBackend(model, limits));
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Status ran = RunAndWait(*backend, test_.steps[i]).status();
      const std::string name = Name(op, test_.steps[i].slices.front());
      RETURN_IF_ERROR(WithContext(ran, fmt::format("kernel \"{}\"", name)));
      for (const ValueId value : ValuesWritten(op)) {
        RETURN_IF_ERROR(Compare(*backend, op, value, steps_[i]));
      }
    }
    if (!std::holds_alternative<op::Rope>(op)) return OkStatus();
    if (format_ == KvBlockFormat::kGpu) return CompareKv(*backend, Name(op, {}));
    if (program_.kv.type() == KvType::k8Bit) RoundReferenceKv();
    return OkStatus();
  }

  // A GPU's prefill rounds each 8-bit code times its scale to BF16. That is far finer than the
  // codes are, but large scores would turn it into more than the tolerance. So this computes the
  // rows of such slices again, from KV that is rounded in the same way.
  void WidenPrefill(const op::Attention& op) {
    if (format_ != KvBlockFormat::kGpu || program_.kv.type() != KvType::k8Bit) return;
    ReferenceKv exact = kv_;
    for (auto& [place, page] : kv_) {
      for (float& element : page) element = FloatFromBf16(Bf16FromFloat(element));
    }
    const size_t width = program_.values[op.out].width;
    for (ReferenceStep& step : steps_) {
      const std::vector<float> decoded = step.values(op.out);
      step.Run(op);
      for (size_t row = 0; row < step.rows(op.out).size(); ++row) {
        if (step.rows(op.out)[row].slice->tokens.size() > 1) continue;
        std::ranges::copy(NthRow(decoded, row, width), &step.values(op.out)[row * width]);
      }
    }
    kv_ = std::move(exact);
  }

  // Rounds the reference's KV to 8 bits when the device's own values cannot be read. Otherwise that
  // rounding alone would use up attention's tolerance.
  void RoundReferenceKv() {
    for (auto& [place, page] : kv_) {
      if (place.group == CacheGroup::kState) continue;
      const size_t size = program_.kv[place.group].head_size;
      for (size_t first = 0; first < page.size(); first += size) {
        if (!std::isnan(page[first])) RoundToBytes(std::span(page).subspan(first, size));
      }
    }
  }

  std::string Name(const Op& op, const Slice& slice) const {
    return KernelName(program_, op, slice.tokens.size() == 1);
  }

  // Describes what chooses the kernel for `op` in a step of `rows` rows.
  std::string Sizes(const Op& op, size_t rows) const {
    for (const WeightId id : WeightsRead(op)) {
      const Weight& weight = program_.weights[id];
      if (weight.role == WeightRole::kVector) continue;
      const int group = weight.encoding.group_columns;
      return fmt::format("{} tokens and a matrix of {} x {}{}", rows, weight.rows, weight.columns,
                         group > 0 ? fmt::format(" in groups of {}", group) : "");
    }
    if (std::holds_alternative<op::DeltaRule>(op) || std::holds_alternative<op::StateSpace>(op)) {
      return fmt::format("heads of {} x {}", program_.kv.state.key_size,
                         program_.kv.state.value_size);
    }
    const auto* attention = std::get_if<op::Attention>(&op);
    const auto* rope = std::get_if<op::Rope>(&op);
    if (attention == nullptr && rope == nullptr) return fmt::format("{} tokens", rows);
    return fmt::format("head size {}",
                       program_.kv[rope != nullptr ? rope->group : attention->group].head_size);
  }

  Status Compare(Backend& backend, const Op& op, ValueId value, ReferenceStep& step) {
    const std::vector<ReferenceStep::Row>& rows = step.rows(value);
    if (rows.empty()) return OkStatus();
    const size_t width = program_.values[value].width;
    std::vector<float> got = backend.ReadValue(value, static_cast<int>(rows.size()));
    if (got.size() != rows.size() * width) return Internal("cannot read the device's activations");
    // Only the queries are rotated in place.
    const auto* rope = std::get_if<op::Rope>(&op);
    const size_t compared = rope != nullptr ? program_.kv[rope->group].query_width() : width;
    const auto* route = std::get_if<op::Route>(&op);
    const std::vector<float> slack = ProductSlack(reference_, step, op);
    const std::string sizes = Sizes(op, rows.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      const auto row_of = [&](ValueId id) {
        return NthRow(step.values(id), row, program_.values[id].width);
      };
      const std::span<const float> got_row = NthRow(got, row, width);
      const auto shares_of = [&](std::span<const float> chosen) {
        return step.ExpertShares(*route, row_of(route->scores), chosen);
      };
      const StatusOr<double> error =
          route != nullptr
              ? CompareRouting(got_row, step.ExpertRanks(*route, row_of(route->scores)), shares_of)
              : CompareRow(got_row, row_of(value).first(compared), NthRow(slack, row, width));
      RETURN_IF_ERROR(Note(Name(op, *rows[row].slice), error,
                           fmt::format("position {} with {}", rows[row].position(), sizes)));
    }
    step.values(value) = std::move(got);
    return OkStatus();
  }

  Status CompareKv(Backend& backend, std::string_view name) {
    ASSIGN_OR_RETURN(const auto host, device_.AllocateHost(program_.kv.page_bytes()));
    for (auto& [place, page] : kv_) {
      if (place.group == CacheGroup::kState) continue;
      const KvGroup& layout = program_.kv[place.group];
      std::vector<float> got(layout.head_size);
      std::vector<float> slack(layout.head_size);
      RETURN_IF_ERROR(CopyToHostAndWait(backend, place.page, host->bytes()));
      const std::span<const std::byte> layer =
          host->bytes().subspan(program_.kv.LayerPlace(place.group, place.layer).offset_bytes);
      for (size_t first = 0; first < page.size(); first += got.size()) {
        if (std::isnan(page[first])) continue;
        ReadGpuVector(layer, layout.type, first / got.size(), got);
        const std::span<const float> wanted = {&page[first], got.size()};
        if (layout.type == KvType::k8Bit) std::ranges::fill(slack, ByteRoundingError(wanted));
        RETURN_IF_ERROR(Note(name, CompareRow(got, wanted, slack),
                             fmt::format("row {} of block {} with head size {}", first / got.size(),
                                         place.page, layout.head_size)));
        std::ranges::copy(got, &page[first]);
      }
    }
    return OkStatus();
  }

  Status Note(std::string_view name, const StatusOr<double>& error, std::string_view where) {
    if (!error.ok()) {
      return KernelDiffers(name, fmt::format("at {}, {}", where, Message(error.status())));
    }
    checked_.Add(name, *error);
    return OkStatus();
  }

  Device& device_;
  const KvBlockFormat format_;
  const ModelCase& test_;
  const Model reference_;
  const Program& program_;
  CheckedKernels& checked_;
  ReferenceKv kv_;
  std::vector<ReferenceStep> steps_;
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

ExampleShape OneLayerShape(int hidden, int intermediate, int heads, int kv_heads, int head_size,
                           int vocab) {
  return {1, hidden, intermediate, heads, kv_heads, head_size, vocab};
}

Slice SliceOf(int sequence, int position, int tokens, int vocab, bool samples,
              const CacheShape& shape) {
  constexpr int kBlocksEach = kCheckBlocks / kCheckSequences;
  REKINDLE_CHECK(sequence < kCheckSequences && BlocksFor(position + tokens) <= kBlocksEach);
  Slice slice;
  slice.position = position;
  std::mt19937 random(position * kCheckSequences + sequence);
  for (int i = 0; i < tokens; ++i) slice.tokens.push_back(static_cast<Token>(random() % vocab));
  AssignPages(shape, slice, [&](int n) {
    const int shuffled = n / kBlocksEach * kBlocksEach + (5 * n + 3) % kBlocksEach;
    return shuffled * kCheckSequences + sequence;
  });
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
      for (const auto* pages :
           {&slice.blocks, &slice.window_pages, &slice.state_from, &slice.state_to}) {
        for (const BlockId page : *pages) limits.blocks = std::max(limits.blocks, page + 1);
      }
    }
    limits.step_tokens = std::max(limits.step_tokens, tokens);
    limits.step_slices = std::max(limits.step_slices, static_cast<int>(step.slices.size()));
  }
  return limits;
}

Status CheckModel(Device& device, KvBlockFormat format, const ModelCase& test,
                  CheckedKernels& checked) {
  return ModelCheck(device, format, test, checked).Run();
}

Status CheckForward(Device& device, KvBlockFormat format, const ForwardCase& test,
                    CheckedKernels& checked) {
  constexpr uint64_t kSeed = 1;
  const Program program = ExampleProgram(test.shape);
  const std::unique_ptr<Device> host = NewReferenceDevice();
  ASSIGN_OR_RETURN(const Model reference, RandomModel(program, kSeed, *host));
  ASSIGN_OR_RETURN(const Model model, RandomModel(program, kSeed, device));
  return CheckModel(device, format,
                    {model, reference, test.steps, test.ends_after, test.spreads_work}, checked);
}

}  // namespace rekindle
