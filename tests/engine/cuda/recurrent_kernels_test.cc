// Runs the kernels of recurrent layers on inputs that random weights never give, against the
// definitions of ops.h in double precision.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <span>

#include "engine/bf16.h"
#include "engine/cuda/kernels/recurrent/recurrent_launch.h"
#include "engine/cuda/module/handles.h"
#include "engine/program/kv_layout.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle::cuda {
namespace {

// One sequence's state, which moves between two sets of pages. Other layers' pieces surround it.
// Whatever a step has not yet written holds NaN.
class PagedState {
 public:
  PagedState(int pieces, int piece_bytes)
      : pieces_(pieces),
        piece_bytes_(piece_bytes),
        pages_(CeilDiv(pieces + 2 * kFirstPiece, kPiecesPerPage)),
        tables_(static_cast<size_t>(2) * pages_),
        pool_(tables_.size() * PageBytes(), kPoison) {
    std::iota(tables_.rbegin(), tables_.rend(), 0);
  }

  // Runs the next `tokens` tokens, which are in the rows of their positions. Every other slice
  // moves the state. It checks that `launch` writes all of the state, and nothing else.
  void Step(int tokens, const std::function<void(const StatePieces&, const StateWork&)>& launch) {
    const int from = position_ == 0 ? -1 : table_;
    if (++steps_ % 2 == 1) table_ = pages_ - table_;
    const StateSlice slice = {position_, tokens, from, table_};
    position_ += tokens;
    // A decode has a padding slice after it, as in a graph.
    const StateSlice decodes[] = {slice, {}};
    const std::vector<StateSlice> chunks(CeilDiv(tokens, kChunkTokens), slice);
    const StateWork work =
        tokens == 1
            ? StateWork{decodes, nullptr, nullptr, 2, 0, 0}
            : StateWork{nullptr, &slice, chunks.data(), 0, 1, static_cast<int>(chunks.size())};
    if (from != table_) {
      for (int i = 0; i < pieces_; ++i) std::ranges::fill(Piece(pool_, i), kPoison);
    }
    std::vector<char> expected = pool_;
    launch({pool_.data(), tables_.data(), PageBytes(), piece_bytes_, kPiecesPerPage, kFirstPiece},
           work);
    for (int i = 0; i < pieces_; ++i) {
      const std::span<const char> piece = Piece(pool_, i);
      EXPECT_TRUE(std::search_n(piece.begin(), piece.end(), 4, kPoison) == piece.end())
          << "piece " << i;
      std::ranges::copy(piece, Piece(expected, i).begin());
    }
    EXPECT_TRUE(pool_ == expected);
  }

 private:
  static constexpr int kFirstPiece = 2;
  static constexpr int kPiecesPerPage = 3;
  static constexpr char kPoison = -1;

  int64_t PageBytes() const { return int64_t{kPiecesPerPage} * piece_bytes_ + 256; }
  std::span<char> Piece(std::span<char> pool, int64_t piece) const {
    piece += kFirstPiece;
    return pool.subspan(tables_[table_ + piece / kPiecesPerPage] * PageBytes() +
                            piece % kPiecesPerPage * piece_bytes_,
                        piece_bytes_);
  }

  const int pieces_;
  const int piece_bytes_;
  const int pages_;
  std::vector<int> tables_;
  std::vector<char> pool_;
  int table_ = 0;
  int position_ = 0;
  int steps_ = 0;
};

struct RuleCase {
  StateGroup state = {.heads = 2, .key_heads = 1, .key_size = 128, .value_size = 64};
  std::vector<int> slices = {70, 1, 1, 65, 2, 1};
  float log_rate = -3;
  // The steps and the delta rule's b lie within 2 of these.
  float step = 0;
  float b = 0;
  int distinct_keys = 0;  // If it is not 0, the keys repeat after this many tokens.
  float key_mean = 0;
  float key_scale = 1;
  bool spikes = false;  // Whether some tokens' steps are so large that they erase the state.
  // For Errors::typical. On its way, a term is rounded to BF16 up to eight times, each with an RMS
  // error of about 0.4 * 2^-8.
  double tolerance = 1.25 * 0x1p-8;
};

constexpr float kLeastStep = 0.01F;
constexpr float kGreatestStep = 500;
constexpr float kSkip = 0.5F;

// Advances one head's state by one token, and gives its output.
void AdvanceExactly(Rule rule, const RuleCase& test, const Bf16* query, const Bf16* key,
                    const Bf16* value, double step, double b, std::span<double> state,
                    std::span<float> out) {
  const int keys = test.state.key_size;
  const bool is_delta = rule == Rule::kDelta;
  const auto unit = [&](const Bf16* vector) {
    double squares = 1e-6;
    for (int k = 0; k < keys; ++k) squares += std::pow(FloatFromBf16(vector[k]), 2);
    return 1 / std::sqrt(squares);
  };
  const double key_factor = is_delta ? unit(key) : 1;
  const double query_factor = is_delta ? unit(query) / std::sqrt(keys) : 1;
  step = step > 30 ? step : std::log1p(std::exp(step));
  if (!is_delta) step = std::clamp<double>(step, kLeastStep, kGreatestStep);
  const double decay = std::exp(-std::exp(test.log_rate) * step);
  for (size_t v = 0; v < out.size(); ++v) {
    const std::span<double> column = state.subspan(v * keys, keys);
    double recalled = 0;
    for (int k = 0; k < keys; ++k) recalled += (column[k] *= decay) * FloatFromBf16(key[k]);
    const double given = FloatFromBf16(value[v]);
    const double update =
        is_delta ? (given - recalled * key_factor) / (1 + std::exp(-b)) : given * step;
    double sum = is_delta ? 0 : given * kSkip;
    for (int k = 0; k < keys; ++k) {
      column[k] += FloatFromBf16(key[k]) * key_factor * update;
      sum += column[k] * FloatFromBf16(query[k]) * query_factor;
    }
    out[v] = static_cast<float>(sum);
  }
}

// The terms of a result can cancel, so errors are relative to the RMS of all results.
struct Errors {
  double typical = 0;  // Their RMS.
  double worst = 0;    // Each is relative to that RMS plus its own result.
};

Errors ErrorsOf(std::span<const Bf16> got, std::span<const float> wanted) {
  const auto count = static_cast<double>(got.size());
  double squares = 1e-60;
  for (const double value : wanted) squares += value * value;
  const double rms = std::sqrt(squares / count);
  Errors errors;
  for (size_t i = 0; i < got.size(); ++i) {
    const double error = std::abs(FloatFromBf16(got[i]) - wanted[i]);
    if (std::isnan(error)) return {INFINITY, INFINITY};
    errors.typical += error * error;
    errors.worst = std::max(errors.worst, error / (rms + std::abs(wanted[i])));
  }
  errors.typical = std::sqrt(errors.typical / squares);
  return errors;
}

// The parameter is the compute capability.
class CudaRecurrence : public EmulatedGpuTest, public testing::WithParamInterface<int> {
 protected:
  CudaRecurrence() {
    emulation::Install({.gpus = {{.compute_capability = GetParam()}}});
    EXPECT_TRUE(IsOk(UseGpu(0)));
    stream_ = Must(NewStream());
    EXPECT_EQ(IsHopper(GetParam()) ? PrepareHopperScan() : PrepareWarpScan(), cudaSuccess);
  }
  ~CudaRecurrence() override { EXPECT_EQ(emulation::Count().bank_conflicts, 0); }

  template <typename Args>
  void Run(cudaError_t (*launch)(const Args&, cudaStream_t), const Args& args) {
    EXPECT_EQ(launch(args, stream_.get()), cudaSuccess);
    EXPECT_EQ(cudaStreamSynchronize(stream_.get()), cudaSuccess);
  }

  float Random() { return std::uniform_real_distribution<float>(-2, 2)(random_); }

  // Returns rows of queries, keys and values.
  std::vector<Bf16> RuleInputs(const RuleCase& test, size_t tokens) {
    const size_t stride = test.state.conv_channels();
    std::vector<Bf16> in(tokens * stride);
    for (size_t i = 0; i < in.size(); ++i) {
      const bool is_value = i % stride >= size_t{2} * test.state.key_width();
      const size_t period = test.distinct_keys * stride;
      in[i] = Bf16FromFloat(is_value ? Random() : (Random() + test.key_mean) * test.key_scale);
      if (!is_value && period > 0) in[i] = in[i % period];
    }
    return in;
  }

  Errors RunRule(Rule rule, const RuleCase& test) {
    const StateGroup& group = test.state;
    const size_t tokens = std::reduce(test.slices.begin(), test.slices.end());
    const size_t heads = group.heads;
    const std::vector<Bf16> in = RuleInputs(test, tokens);
    std::vector<float> gates(tokens * 2 * heads);
    std::vector<Bf16> steps(gates.size());
    for (size_t i = 0; i < gates.size(); ++i) {
      const bool is_spike = test.spikes && random_() % 8 == 0;
      steps[i] = Bf16FromFloat(Random() + (i / heads % 2 == 0 ? test.b
                                           : is_spike         ? 3e4F
                                                              : test.step));
      gates[i] = FloatFromBf16(steps[i]);
    }
    const std::vector<float> log_rates(heads, test.log_rate);
    const std::vector<float> zeros(heads);
    const std::vector<float> skip(heads, kSkip);
    std::vector<Bf16> out(tokens * group.value_width(), 0xffff);
    RuleArgs args = {.rule = rule,
                     .state = {},
                     .work = {},
                     .queries = in.data(),
                     .keys = &in[group.key_width()],
                     .values = &in[size_t{2} * group.key_width()],
                     .stride = group.conv_channels(),
                     .out = out.data(),
                     .heads = group.heads,
                     .key_heads = group.key_heads,
                     .key_size = group.key_size,
                     .value_size = group.value_size,
                     .log_rates = log_rates.data(),
                     .step_bias = zeros.data(),
                     .records = nullptr,
                     .gate_stride = 2 * group.heads,
                     .gates = gates.data(),
                     .steps = &steps[heads],
                     .skip = skip.data(),
                     .least_step = kLeastStep,
                     .greatest_step = kGreatestStep};
    PagedState paged(group.heads, static_cast<int>(group.piece_bytes()));
    for (const int count : test.slices) {
      paged.Step(count, [&](const StatePieces& state, const StateWork& work) {
        args.state = state;
        args.work = work;
        if (count == 1) return Run(LaunchDecodeRule, args);
        const DeviceBuffer records =
            Must(AllocateDevice(work.chunk_count * heads * sizeof(ChunkRecord), "a test"));
        args.records = reinterpret_cast<ChunkRecord*>(records.get());
        Run(LaunchRecordChunks, args);
        Run(IsHopper(GetParam()) ? LaunchHopperScan : LaunchWarpScan, args);
      });
    }

    const size_t size = group.value_size;
    std::vector<double> states(heads * group.key_size * size);
    std::vector<float> wanted(out.size());
    for (size_t i = 0; i < tokens * heads; ++i) {
      const size_t row = i / heads * args.stride;
      const size_t head = i % heads;
      const size_t key = row + head / (heads / group.key_heads) * group.key_size;
      const float* own = &gates[i / heads * 2 * heads + head];
      AdvanceExactly(rule, test, args.queries + key, args.keys + key,
                     args.values + row + head * size, own[heads], own[0],
                     std::span(states).subspan(head * group.key_size * size),
                     std::span(wanted).subspan(i * size, size));
    }
    return ErrorsOf(out, wanted);
  }

  void RunBothRules(const RuleCase& test) {
    for (const Rule rule : {Rule::kDelta, Rule::kStateSpace}) {
      SCOPED_TRACE(rule == Rule::kDelta ? "the delta rule" : "the state space");
      const Errors errors = RunRule(rule, test);
      EXPECT_LE(errors.typical, test.tolerance);
      EXPECT_LE(errors.worst, 4 * test.tolerance);
    }
  }

  Stream stream_;
  std::mt19937 random_;
};
INSTANTIATE_TEST_SUITE_P(Architectures, CudaRecurrence, testing::Values(89, 90));

// The groups of heads take the warps of RecordChunks less and more than once.
TEST_P(CudaRecurrence, TakesHeadsOfEverySize) {
  RunBothRules({.state = {0, 3, 1, 128, 128}, .slices = {1, 66, 1}});
  RunBothRules({.state = {0, 10, 2, 64, 16}, .slices = {17, 1}});
  RunBothRules({.state = {0, 2, 2, 16, 80}, .slices = {33, 1}});
  RunBothRules({.state = {0, 1, 1, 112, 144}, .slices = {5, 1}});
}

TEST_P(CudaRecurrence, TakesSlicesOfAnyLength) {
  RunBothRules({.state = {0, 1, 1, 128, 64}, .slices = {2, 63, 64, 1, 1, 65, 129, 15, 1}});
}

// Half of a state lasts for 10,000 tokens, and each token changes it by less than BF16's last
// place.
TEST_P(CudaRecurrence, KeepsALongMemory) {
  RuleCase test = {
      .state = {0, 1, 1, 128, 64}, .slices = {700}, .log_rate = -6, .step = -4, .b = -6};
  test.slices.insert(test.slices.end(), 300, 1);
  test.slices.push_back(64);
  RunBothRules(test);
}

TEST_P(CudaRecurrence, SurvivesStrongDecay) {
  RunBothRules({.log_rate = 4, .step = 4});
  RunBothRules({.log_rate = 1, .step = -4, .spikes = true});
}

// With one key and the whole value written, every entry of the matrix that the solver inverts is 1.
// Each update then cancels the one before, so a chunk's 64 rounding errors add up to 8 times one.
TEST_P(CudaRecurrence, SurvivesRepeatedAndSimilarKeys) {
  for (const float b : {0.0F, 12.0F}) {
    RuleCase test = {.state = {0, 1, 1, 128, 64}, .log_rate = -12, .b = b};
    test.tolerance *= 8;
    for (const int distinct_keys : {1, 3, 0}) {
      test.distinct_keys = distinct_keys;
      test.key_mean = distinct_keys == 0 ? 4 : 0.5F;
      RunBothRules(test);
    }
  }
}

TEST_P(CudaRecurrence, NormalisesKeysOfAnyLength) {
  for (const float scale : {0.0F, 1e-4F, 1e4F})
    RunBothRules({.slices = {20, 1}, .key_scale = scale});
}

// The channels fill two pieces and start a third. Some slices are shorter than the state.
TEST_P(CudaRecurrence, ConvolvesAcrossSlicesAndPieces) {
  const std::vector<int> slices = {1, 2, 1, 1, 3, 16, 17, 1, 83, 2, 1};
  const size_t tokens = std::reduce(slices.begin(), slices.end());
  for (const int taps : {2, 4, 5, kMaxConvTaps}) {
    const StateGroup group = {.key_size = 32, .value_size = 16, .conv_taps = taps};
    const int channels = 2 * group.piece_channels() + 16;
    const int stride = channels + 24;
    std::vector<Bf16> in(tokens * stride);
    std::ranges::generate(in, [&] { return Bf16FromFloat(Random()); });
    std::vector<float> weights(static_cast<size_t>(channels) * (taps + 1));
    std::ranges::generate(weights, [&] { return Random(); });
    const float* bias = taps == 5 ? nullptr : &weights[static_cast<size_t>(channels) * taps];
    std::vector<Bf16> out(tokens * channels, 0xffff);
    PagedState paged(3, static_cast<int>(group.piece_bytes()));
    for (const int count : slices) {
      paged.Step(count, [&](const StatePieces& state, const StateWork& work) {
        Run(count == 1 ? LaunchDecodeConv : LaunchPrefillConv,
            {state, work, in.data(), out.data(), weights.data(), bias, stride, channels,
             group.piece_channels(), taps});
      });
    }

    std::vector<float> wanted(out.size());
    for (int i = 0; i < std::ssize(out); ++i) {
      const int channel = i % channels;
      double sum = bias != nullptr ? bias[channel] : 0;
      for (int age = 0; age < taps && age <= i / channels; ++age) {
        sum += weights[channel * taps + taps - 1 - age] *
               FloatFromBf16(in[(i / channels - age) * stride + channel]);
      }
      wanted[i] = static_cast<float>(sum / (1 + std::exp(-sum)));
    }
    // The only rounding is that of the result.
    EXPECT_LE(ErrorsOf(out, wanted).worst, 0x1p-8) << taps << " taps";
  }
}

}  // namespace
}  // namespace rekindle::cuda
