// Compares each kernel with the reference, through small networks that lead its output to the
// logits.
#include <cmath>
#include <cstring>
#include <functional>

#include "engine/models/transformer.h"
#include "tests/engine/cpu/harness.h"
#include "tests/engine/cpu/reference.h"

namespace rekindle {
namespace {

using enum Activation;
using enum ElementType;

// Errors are relative to the largest logit. A sum of n terms in single precision is off by about
// 2^-24 * sqrt(n) of that; no sum here has 2,500 terms, and a network has a few in a row.
constexpr double kSingleTolerance = 1e-5;
// A key or value may be rounded to the F16 number next to the reference's, 2^-10 of it away, and
// the fallback target truncates all of them. The factor allows for what later layers make of that.
constexpr double kHalfTolerance = 8 * 0x1p-10;

// The reference does not round KV to 8 bits, which errs by up to 2^-8 of a vector's largest
// element.
constexpr double kByteTolerance = 4 * 0x1p-8;

struct TensorPlan {
  ElementType type;
  int rows;
  int columns;
  int exponent = 0;  // Magnitudes lie between 2^(exponent - 4) and 2^exponent.
};

struct WeightsPlan {
  WeightsKind use;
  std::vector<TensorPlan> parts;
};

WeightsPlan VectorPlan(int size) { return {WeightsKind::kVector, {{kF16, 1, size, 1}}}; }
WeightsPlan MatrixPlan(const TensorPlan& part) { return {WeightsKind::kMatrix, {part}}; }

// Every bit of the mantissa is random. The data starts at the second byte, so it is unaligned.
std::vector<std::byte> RandomTensor(const TensorPlan& plan, std::mt19937& random) {
  const int width = plan.type == kF32 ? 32 : 16;
  const int mantissa = plan.type == kF32 ? 23 : plan.type == kF16 ? 10 : 7;
  const int bias = plan.type == kF16 ? 15 : 127;
  std::vector<std::byte> bytes(1 + plan.rows * plan.columns * width / 8);
  for (size_t at = 1; at < bytes.size(); at += width / 8) {
    const uint32_t noise = random();
    const uint32_t exponent = std::max(0, bias + plan.exponent - 1 - static_cast<int>(noise >> 30));
    const uint32_t bits =
        (noise >> 29 & 1) << (width - 1) | exponent << mantissa | noise % (1U << mantissa);
    std::memcpy(&bytes[at], &bits, width / 8);
  }
  return bytes;
}

using Uploaded = std::vector<std::unique_ptr<Weights>>;
using Script = std::function<void(Kernels&, const Uploaded&)>;

class ScriptedNetwork final : public Network {
 public:
  ScriptedNetwork(Device& device, ModelShape shape, const std::vector<WeightsPlan>& plans,
                  Script script)
      : shape_(std::move(shape)), script_(std::move(script)) {
    std::mt19937 random(1);
    for (const WeightsPlan& plan : plans) {
      std::vector<std::vector<std::byte>> storage;
      std::vector<TensorView> parts;
      for (const TensorPlan& part : plan.parts) {
        storage.push_back(RandomTensor(part, random));
        parts.push_back({part.type, part.rows, part.columns, storage.back().data() + 1});
      }
      weights_.push_back(Must(device.Upload(plan.use, parts)));
    }
  }

  const ModelShape& shape() const override { return shape_; }
  void Forward(Kernels& kernels) const override { script_(kernels, weights_); }

 private:
  ModelShape shape_;
  Script script_;
  Uploaded weights_;
};

class KernelsTest : public TargetTest {
 protected:
  // Runs one sequence in `slices` equal steps, and compares the last logits of each.
  void ExpectClose(const Network& ours, const Network& reference, int slices, int slice_tokens,
                   double tolerance) {
    const int vocab = ours.shape().vocab;
    const std::vector<Token> tokens = RandomTokens(slices * slice_tokens, vocab, 2);
    const std::vector<double> expected = ReferenceLogits(reference, tokens);
    const auto backend = Must(device_->NewBackend(ours, RoomyLimits(2)));
    for (int end = slice_tokens; end <= std::ssize(tokens); end += slice_tokens) {
      Must(RunStep(*backend, {SliceOf(tokens, end - slice_tokens, end, {5, 0, 3, 9, 8, 1, 2})}));
      ExpectRowsClose(backend->ReadLogits(), std::span(expected).subspan((end - 1) * vocab, vocab),
                      tolerance);
    }
  }

  // Checks a script of kernel calls that has no attention. It tries every number of rows for which
  // the kernels have separate code, and also enough rows for several tasks.
  void ExpectRowKernels(const ModelShape& shape, const std::vector<WeightsPlan>& plans,
                        const Script& script) {
    const ScriptedNetwork ours(*device_, shape, plans, script);
    const std::vector<Token> tokens = RandomTokens(kMostRows, shape.vocab, 3);
    const std::vector<double> expected =
        ReferenceLogits(ScriptedNetwork(*reference_, shape, plans, script), tokens);
    BackendLimits limits = RoomyLimits(2);
    limits.blocks = kMostRows;
    const auto backend = Must(device_->NewBackend(ours, limits));
    for (const int rows : {kMostRows, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}) {
      SCOPED_TRACE(rows);
      std::vector<Slice> slices;
      for (int row = 0; row < rows; ++row) slices.push_back(SliceOf({tokens[row]}, 0, 1, {row}));
      Must(RunStep(*backend, slices));
      ExpectRowsClose(backend->ReadLogits(), std::span(expected).first(rows * shape.vocab),
                      kSingleTolerance);
    }
  }

  void ExpectAttention(ModelShape shape, int qkv_exponent, bool head_norms, int slice_tokens) {
    shape.layers = 1;
    const std::vector plans = {MatrixPlan({kBf16, shape.vocab, shape.hidden}),
                               VectorPlan(shape.hidden),
                               MatrixPlan({kBf16, shape.qkv_width(), shape.hidden, qkv_exponent}),
                               VectorPlan(shape.head_size),
                               VectorPlan(shape.head_size),
                               MatrixPlan({kBf16, shape.vocab, shape.heads * shape.head_size})};
    const Script script = [&](Kernels& kernels, const Uploaded& weights) {
      kernels.Embed(*weights[0]);
      kernels.Norm(*weights[1]);
      kernels.MatMul(kNormed, *weights[2], nullptr, kQkv);
      kernels.RotateAndStoreKv(0, head_norms ? weights[3].get() : nullptr,
                               head_norms ? weights[4].get() : nullptr);
      kernels.Attend(0);
      kernels.KeepSampledRows();
      kernels.MatMul(kAttended, *weights[5], nullptr, kLogits);
    };
    ExpectClose(ScriptedNetwork(*device_, shape, plans, script),
                ScriptedNetwork(*reference_, shape, plans, script), 5, slice_tokens,
                shape.kv_type == KvType::k8Bit ? kByteTolerance : kHalfTolerance);
  }

  std::unique_ptr<Device> reference_ = NewReferenceDevice();

 private:
  static constexpr int kMostRows = 101;

  static void ExpectRowsClose(const std::vector<float>& actual, std::span<const double> expected,
                              double tolerance) {
    ASSERT_EQ(actual.size(), expected.size());
    double largest = 0;
    for (const double value : expected) largest = std::max(largest, std::abs(value));
    ASSERT_GT(largest, 0);
    for (size_t i = 0; i < actual.size(); ++i) {
      ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << "logit " << i;
    }
  }
};

// The weights are a table, a norm's scale, and optionally an untied matrix and its bias.
void EmbedNormMultiply(Kernels& kernels, const Uploaded& weights) {
  kernels.Embed(*weights[0]);
  kernels.KeepSampledRows();
  kernels.Norm(*weights[1]);
  const bool tied = weights.size() == 2;
  kernels.MatMul(kNormed, *weights[tied ? 0 : 2], tied ? nullptr : weights[3].get(), kLogits);
}

TEST_P(KernelsTest, EmbedNormAndMatMulKeepEveryBitOfEachType) {
  const ModelShape shape = RaggedShape();
  // The last case is subnormal in half precision, and small beside the norm's epsilon.
  for (const auto& [type, exponent] : {std::pair{kBf16, 20}, {kF16, 0}, {kF32, 0}, {kF16, -13}}) {
    ExpectRowKernels(
        shape, {MatrixPlan({type, shape.vocab, shape.hidden, exponent}), VectorPlan(shape.hidden)},
        EmbedNormMultiply);
  }
}

TEST_P(KernelsTest, MatMulStacksPartsOfDifferentTypesAndAddsBias) {
  const ModelShape shape = RaggedShape();
  const int depth = shape.hidden;
  ExpectRowKernels(shape,
                   {MatrixPlan({kBf16, shape.vocab, depth}),
                    VectorPlan(depth),
                    {WeightsKind::kMatrix, {{kBf16, 30, depth}, {kF16, 41, depth}}},
                    {WeightsKind::kVector, {{kF32, 1, 5}, {kBf16, 1, 66}}}},
                   EmbedNormMultiply);
}

TEST_P(KernelsTest, MatMulCarriesSumsAcrossRunsOfDepth) {
  ModelShape shape = RaggedShape();
  shape.hidden = 2111;
  shape.vocab = 290;
  ExpectRowKernels(shape,
                   {MatrixPlan({kBf16, shape.vocab, shape.hidden}), VectorPlan(shape.hidden)},
                   EmbedNormMultiply);
}

TEST_P(KernelsTest, SwiGluAndResidual) {
  const ModelShape shape = RaggedShape();
  // The larger gates reach far into both of SiLU's tails.
  for (const int exponent : {-1, 6}) {
    const TensorPlan half = {kBf16, shape.intermediate, shape.hidden, exponent};
    ExpectRowKernels(shape,
                     {MatrixPlan({kBf16, shape.vocab, shape.hidden}),
                      VectorPlan(shape.hidden),
                      {WeightsKind::kGateUp, {half, half}},
                      MatrixPlan({kBf16, shape.hidden, shape.intermediate, -2})},
                     [](Kernels& kernels, const Uploaded& weights) {
                       kernels.Embed(*weights[0]);
                       kernels.KeepSampledRows();
                       kernels.Norm(*weights[1]);
                       kernels.SwiGlu(*weights[2]);
                       kernels.MatMul(kGated, *weights[3], nullptr, kProjected);
                       kernels.AddAndNorm(*weights[1]);
                       kernels.MatMul(kNormed, *weights[0], nullptr, kLogits);
                     });
  }
}

TEST_P(KernelsTest, AttentionWithAnyHeadSizeAndGroup) {
  for (const ModelShape& shape : {RaggedShape(2, 2, 16), RaggedShape(6, 2, 48),
                                  RaggedShape(14, 1, 32), RaggedShape(2, 1, 128)}) {
    SCOPED_TRACE(shape.head_size);
    ExpectAttention(shape, -1, false, 59);
    ExpectAttention(Compact(shape), -1, false, 59);
  }
}

TEST_P(KernelsTest, AttentionWithHeadNorms) { ExpectAttention(RaggedShape(4, 2, 80), 0, true, 13); }

TEST_P(KernelsTest, ValuesBeyondHalfPrecisionSaturate) {
  // The head norms keep queries and keys small, so only values overflow.
  ExpectAttention(RaggedShape(), 16, true, 7);
  ExpectAttention(Compact(RaggedShape()), 16, true, 7);
}

// The channel of every key that RoPE rotates most slowly gets the same large bias. That moves all
// of a query's scores alike, but without the Hadamard rotation it would leave the other channels
// only two or three byte values.
TEST_P(KernelsTest, AnOutlierChannelLeavesCompactKeysTheirPrecision) {
  ModelShape shape = Compact(RaggedShape(1, 1, 128));
  shape.layers = 1;
  shape.rope_frequencies.back() = 0;
  std::vector<float> bias(shape.qkv_width());
  bias[2 * shape.head_size - 1] = 100;
  const TensorView view = {kF32, 1, shape.qkv_width(), reinterpret_cast<std::byte*>(bias.data())};
  const std::vector plans = {MatrixPlan({kBf16, shape.vocab, shape.hidden}),
                             VectorPlan(shape.hidden),
                             MatrixPlan({kBf16, shape.qkv_width(), shape.hidden, -1}),
                             MatrixPlan({kBf16, shape.vocab, shape.head_size})};
  const auto network = [&](Device& device) {
    const std::shared_ptr<Weights> outlier = Must(device.Upload(WeightsKind::kVector, {&view, 1}));
    return ScriptedNetwork(device, shape, plans, [=](Kernels& kernels, const Uploaded& weights) {
      kernels.Embed(*weights[0]);
      kernels.Norm(*weights[1]);
      kernels.MatMul(kNormed, *weights[2], outlier.get(), kQkv);
      kernels.RotateAndStoreKv(0, nullptr, nullptr);
      kernels.Attend(0);
      kernels.KeepSampledRows();
      kernels.MatMul(kAttended, *weights[3], nullptr, kLogits);
    });
  };
  ExpectClose(network(*device_), network(*reference_), 5, 13, 3 * kByteTolerance);
}

TEST_P(KernelsTest, WholeTransformer) {
  const ModelFeatures features = {.qkv_bias = true, .output_bias = true, .head_norms = true};
  const ModelShape shape = RaggedShape(7, 1, 32);
  ExpectClose(*Must(RandomTransformer(shape, features, 1, *device_)),
              *Must(RandomTransformer(shape, features, 1, *reference_)), 3, 101, kHalfTolerance);
}

INSTANTIATE_FOR_EACH_TARGET(KernelsTest);

}  // namespace
}  // namespace rekindle
