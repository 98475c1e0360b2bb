// Compares each kernel with the reference, through small programs that end in its output.
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "engine/check/forward_check.h"
#include "engine/check/reference.h"
#include "engine/check/stored_kv.h"
#include "engine/models/rope.h"
#include "engine/program/builder.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cpu/harness.h"

namespace rekindle {
namespace {

using enum ElementType;

// The reference does not round KV to 8 bits, which errs by up to 2^-8 of a vector's largest
// element.
constexpr double kByteTolerance = 4 * 0x1p-8;

constexpr float kEpsilon = 1e-5F;

// The content of one weight.
struct Filling {
  ElementType type = kBf16;
  int exponent = 0;             // Magnitudes lie between 2^(exponent - 4) and 2^exponent.
  std::vector<float> values{};  // If there are any, they are the content, in F32.
};

const Filling kNormFilling = {kF16, 1};

// Every bit of the mantissa is random.
WeightData Fill(const Weight& weight, const Filling& filling, std::mt19937& random) {
  if (!filling.values.empty()) {
    const std::span bytes = std::as_bytes(std::span(filling.values));
    return {kF32, {bytes.begin(), bytes.end()}};
  }
  const int width = filling.type == kF32 ? 32 : 16;
  const int mantissa = filling.type == kF32 ? 23 : filling.type == kF16 ? 10 : 7;
  const int highest = (filling.type == kF16 ? 15 : 127) + filling.exponent - 1;
  std::vector<std::byte> bytes(weight.elements() * width / 8);
  for (size_t at = 0; at < bytes.size(); at += width / 8) {
    const uint32_t noise = random();
    const uint32_t exponent = std::max(0, highest - static_cast<int>(noise >> 30));
    const uint32_t bits =
        (noise >> 29 & 1) << (width - 1) | exponent << mantissa | noise % (1U << mantissa);
    std::memcpy(&bytes[at], &bits, width / 8);
  }
  return {filling.type, std::move(bytes)};
}

// `fillings` has one entry for each weight.
Model FilledModel(const Program& program, const std::vector<Filling>& fillings, Device& device) {
  EXPECT_EQ(fillings.size(), program.weights.size());
  std::mt19937 random(1);
  Model model = {program, {}};
  for (const Weight& weight : program.weights) {
    const WeightData data = Fill(weight, fillings.at(model.weights.size()), random);
    model.weights.push_back(Must(device.Upload(weight, data)));
  }
  return model;
}

using Script = std::function<void(const Scope& scope, Residual& residual, ValueId normed)>;

// Returns a program that embeds, normalises, and then does what `script` adds.
Program Scripted(const ExampleShape& shape, const Script& script) {
  Program program;
  program.kv.full = {0, shape.heads, shape.kv_heads, shape.head_size, shape.kv_type};
  program.vocab = shape.vocab;
  program.rope_frequencies = {RopeFrequencies(shape.head_size, shape.rope_theta)};
  const Scope scope(program);
  const float scale = shape.scaled ? 0.3F : 1;
  Residual residual = scope.Embed("table", shape.hidden, scale, scale);
  script(scope, residual, scope.Norm("norm", residual, kEpsilon));
  program.kv.full.layers = 1;
  return program;
}

// Returns a program that ends with a product by its own table.
Program TiedProduct(const ExampleShape& shape) {
  Program program = Scripted(shape, [](const Scope&, Residual&, ValueId) {});
  program.values.push_back({ValueKind::kLogits, shape.vocab, true});
  program.values.push_back({ValueKind::kOperand, shape.hidden, true});
  program.ops.emplace_back(op::KeepRows{.in = 1, .out = 3});
  program.ops.emplace_back(op::Linear{.in = 3, .scale = shape.scaled ? 0.7F : 1, .out = 2});
  return program;
}

Program AttentionProgram(const ExampleShape& shape) {
  return Scripted(shape, [&](const Scope& scope, Residual&, ValueId normed) {
    const int width = (shape.heads + 2 * shape.kv_heads) * shape.head_size;
    const ValueId qkv = scope.Linear({{"qkv", width}}, normed, shape.qkv_bias);
    AttentionOptions options = {.scale = shape.scaled ? 0.4F : 1};
    if (shape.head_norms) options.head_norm_epsilon = kEpsilon;
    scope.Logits("logits", scope.Attention(qkv, options), false, 1);
  });
}

Program ExpertsProgram(const ExampleShape& shape) {
  return Scripted(shape, [&](const Scope& scope, Residual&, ValueId normed) {
    ExpertModules modules;
    modules.count = shape.experts;
    modules.chosen = shape.chosen_experts;
    modules.renormalizes = shape.renormalizes;
    modules.gate_up = {{"gate_up", 2 * shape.expert_width}};
    std::optional<ValueId> shared;
    if (shape.intermediate > 0) shared = scope.Linear({{"shared", shape.hidden}}, normed);
    scope.Experts(modules, normed, shared);
  });
}

// Returns a step in which each token is a sequence of its own.
Step SeparateTokens(std::span<const Token> tokens) {
  Step step;
  for (int row = 0; row < std::ssize(tokens); ++row) {
    step.slices.push_back(SliceOf({tokens[row]}, 0, 1, {row}));
  }
  return step;
}

class KernelsTest : public TargetTest {
 protected:
  // Runs one sequence in `slices` equal steps, and compares the last logits of each.
  void ExpectClose(const Model& ours, const Model& reference, int slices, int slice_tokens,
                   double tolerance) {
    const int vocab = ours.program.vocab;
    const std::vector<Token> tokens = RandomTokens(slices * slice_tokens, vocab, 2);
    std::vector<Step> steps;
    for (int end = slice_tokens; end <= std::ssize(tokens); end += slice_tokens) {
      steps.push_back({{}, {SliceOf(tokens, end - slice_tokens, end, {5, 0, 3, 9, 8, 1, 2})}});
    }
    // The reference would otherwise rotate and round its KV for 8 bits too.
    Model unrounded = reference;
    unrounded.program.kv.set_type(KvType::k16Bit);
    const std::vector expected = ReferenceLogits(unrounded, steps, RoundToHalf);
    const auto backend = Must(device_->NewBackend(ours, RoomyLimits(2)));
    for (int step = 0; step < slices; ++step) {
      Must(RunStep(*backend, steps[step].slices));
      ExpectRowsClose(backend->ReadLogits(), expected[step], tolerance);
    }
  }

  // Checks the last value of a program that has no attention. It tries every number of rows for
  // which the kernels have separate code, and also enough rows for several tasks.
  void ExpectRowKernels(const Program& program, const std::vector<Filling>& fillings) {
    const std::vector<Token> tokens = RandomTokens(kMostRows, program.vocab, 3);
    const Model reference = FilledModel(program, fillings, *reference_);
    const Step longest = SeparateTokens(tokens);
    ReferenceKv kv;
    ReferenceStep expected(reference, longest, kv);
    for (const Op& op : program.ops) expected.Run(op);

    const ValueId last = ValuesWritten(program.ops.back()).back();
    const Model ours = FilledModel(program, fillings, *device_);
    const auto backend = NewRowBackend(ours);
    for (const int rows : {kMostRows, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}) {
      SCOPED_TRACE(rows);
      Must(RunStep(*backend, SeparateTokens(std::span(tokens).first(rows)).slices));
      ExpectRowsClose(backend->ReadValue(last, rows),
                      std::span(expected.values(last)).first(rows * program.values[last].width),
                      kSingleTolerance);
    }
  }

  void ExpectAttention(const ExampleShape& shape, int qkv_exponent, int slice_tokens) {
    std::vector<Filling> fillings = {{}, kNormFilling, {kBf16, qkv_exponent}};
    if (shape.head_norms) fillings.insert(fillings.end(), 2, kNormFilling);
    fillings.emplace_back();
    const Program program = AttentionProgram(shape);
    ExpectClose(FilledModel(program, fillings, *device_),
                FilledModel(program, fillings, *reference_), 5, slice_tokens,
                shape.kv_type == KvType::k8Bit ? kByteTolerance : kHalfTolerance);
  }

  // Returns the routing of a token whose experts have these scores.
  std::vector<float> RoutingOf(const std::vector<float>& scores, int chosen, bool renormalizes) {
    ExampleShape shape = RaggedShape();
    shape.hidden = shape.vocab = shape.expert_width = 1;
    shape.intermediate = 0;
    shape.experts = static_cast<int>(scores.size());
    shape.chosen_experts = chosen;
    shape.renormalizes = renormalizes;
    Program program = ExpertsProgram(shape);
    program.ops.pop_back();
    // The router's one input is exactly 1, so its weights are the scores.
    const Model model = FilledModel(
        program, {{.values = {1024}}, {.values = {1}}, {.values = scores}, {}, {}}, *device_);
    const auto backend = NewRowBackend(model);
    Must(RunStep(*backend, {SliceOf({0}, 0, 1, {0})}));
    return backend->ReadValue(ValuesWritten(program.ops.back()).back(), 1);
  }

  std::unique_ptr<Device> reference_ = NewReferenceDevice();

 private:
  static constexpr int kMostRows = 101;

  std::unique_ptr<Backend> NewRowBackend(const Model& model) {
    BackendLimits limits = RoomyLimits(2);
    limits.blocks = kMostRows;
    return Must(device_->NewBackend(model, limits));
  }
};

TEST_P(KernelsTest, EmbedNormAndLinearKeepEveryBitOfEachType) {
  // The last case is subnormal in half precision, and small beside the norm's epsilon.
  for (const Filling& table : {Filling{kBf16, 20}, {kF16, 0}, {kF32, 0}, {kF16, -13}}) {
    ExpectRowKernels(TiedProduct(RaggedShape()), {table, kNormFilling});
  }
}

TEST_P(KernelsTest, EmbedAndLinearApplyTheirScales) {
  ExampleShape shape = RaggedShape();
  shape.scaled = true;
  // The embeddings are so small that the norm's epsilon keeps it from undoing their scale.
  ExpectRowKernels(TiedProduct(shape), {{kBf16, -8}, kNormFilling});
}

TEST_P(KernelsTest, LinearAddsBias) {
  const Program program = Scripted(RaggedShape(), [](const Scope& scope, Residual&, ValueId in) {
    scope.Linear({{"first", 30}, {"second", 41}}, in, true);
  });
  ExpectRowKernels(program, {{}, kNormFilling, {kF32}, {kF32}});
  ExpectRowKernels(program, {{}, kNormFilling, {kF16}, {kBf16}});
}

TEST_P(KernelsTest, LinearCarriesSumsAcrossRunsOfDepth) {
  ExampleShape shape = RaggedShape();
  shape.hidden = 2111;
  shape.vocab = 290;
  ExpectRowKernels(TiedProduct(shape), {{}, kNormFilling});
}

TEST_P(KernelsTest, GatedLinearAndResidual) {
  ExampleShape shape = RaggedShape();
  // The larger gates reach far into both of SiLU's tails.
  for (const int exponent : {-1, 6}) {
    shape.scaled = exponent < 0;
    const Program program = Scripted(shape, [&](const Scope& scope, Residual& sum, ValueId in) {
      const ValueId gated = scope.GatedLinear({{"gate_up", 2 * shape.intermediate}}, in);
      sum += scope.Linear({{"down", shape.hidden}}, gated);
      scope.Norm("last", sum, kEpsilon);
    });
    ExpectRowKernels(program, {{}, kNormFilling, {kBf16, exponent}, {kBf16, -2}, kNormFilling});
  }
}

TEST_P(KernelsTest, ExpertsInEachType) {
  ExampleShape shape = RaggedShape();
  shape.expert_width = 21;
  shape.experts = 5;
  shape.chosen_experts = 2;
  ExpectRowKernels(ExpertsProgram(shape), {{}, kNormFilling, {}, {kBf16, -2}, {kF16}, {kF32}});
  // These choices take several waves.
  shape.intermediate = 0;
  shape.experts = 41;
  shape.chosen_experts = 9;
  shape.renormalizes = false;
  ExpectRowKernels(ExpertsProgram(shape), {{}, kNormFilling, {kBf16, -2}, {}, {}});
}

TEST_P(KernelsTest, RoutePrefersTheLowerOfEqualExperts) {
  std::vector<float> scores(40, -1000);
  scores[3] = scores[20] = scores[21] = scores[39] = 2;
  EXPECT_EQ(RoutingOf(scores, 2, true), std::vector<float>({3, 20, 0.5, 0.5}));
  EXPECT_EQ(RoutingOf(scores, 2, false), std::vector<float>({3, 20, 0.25, 0.25}));
  scores[38] = 2000;
  EXPECT_EQ(RoutingOf(scores, 2, true), std::vector<float>({3, 38, 0, 1}));
}

TEST_P(KernelsTest, RouteChoosesDistinctExpertsWhateverTheScores) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinite = std::numeric_limits<float>::infinity();
  EXPECT_EQ(RoutingOf({kNan, kNan, kNan}, 2, true), std::vector<float>({0, 1, 0.5, 0.5}));
  EXPECT_EQ(RoutingOf({-kInfinite, -kInfinite}, 2, true), std::vector<float>({0, 1, 0.5, 0.5}));
  EXPECT_EQ(RoutingOf({kNan, 1, kInfinite}, 2, false), std::vector<float>({1, 2, 0, 1}));
}

TEST_P(KernelsTest, AttentionWithAnyHeadSizeAndGroup) {
  for (const ExampleShape& shape : {RaggedShape(2, 2, 16), RaggedShape(6, 2, 48),
                                    RaggedShape(14, 1, 32), RaggedShape(2, 1, 128)}) {
    SCOPED_TRACE(shape.head_size);
    ExpectAttention(shape, -1, 59);
    ExpectAttention(Compact(shape), -1, 59);
  }
}

TEST_P(KernelsTest, AttentionWithHeadNormsAndAScale) {
  ExampleShape shape = RaggedShape(4, 2, 80);
  shape.head_norms = true;
  ExpectAttention(shape, 0, 13);
  shape.scaled = true;
  ExpectAttention(shape, 0, 13);
}

TEST_P(KernelsTest, ValuesBeyondHalfPrecisionSaturate) {
  // The head norms keep queries and keys small, so only values overflow.
  ExampleShape shape = RaggedShape();
  shape.head_norms = true;
  ExpectAttention(shape, 16, 7);
  ExpectAttention(Compact(shape), 16, 7);
}

// The channel of every key that RoPE rotates most slowly gets the same large bias. That moves all
// of a query's scores alike, but without the Hadamard rotation it would leave the other channels
// only two or three byte values.
TEST_P(KernelsTest, AnOutlierChannelLeavesCompactKeysTheirPrecision) {
  ExampleShape shape = Compact(RaggedShape(1, 1, 128));
  shape.qkv_bias = true;
  Program program = AttentionProgram(shape);
  program.rope_frequencies[0].back() = 0;
  std::vector<float> bias(program.kv.full.qkv_width());
  bias[2 * shape.head_size - 1] = 100;
  const std::vector<Filling> fillings = {{}, kNormFilling, {kBf16, -1}, {.values = bias}, {}};
  ExpectClose(FilledModel(program, fillings, *device_), FilledModel(program, fillings, *reference_),
              5, 13, 3 * kByteTolerance);
}

TEST_P(KernelsTest, WholeTransformer) {
  ExampleShape shape = RaggedShape(7, 1, 32);
  shape.qkv_bias = shape.output_bias = shape.head_norms = true;
  const Program program = ExampleProgram(shape);
  ExpectClose(Must(RandomModel(program, 1, *device_)), Must(RandomModel(program, 1, *reference_)),
              3, 101, kHalfTolerance);
}

TEST_P(KernelsTest, EveryOperationInEveryPackedEncoding) {
  for (const Encoding& encoding : PackedEncodings()) {
    const ExampleShape shape = EncodedShape(encoding, true);
    const std::vector<Token> tokens = RandomTokens(20, shape.vocab, 1);
    const Step step = {{}, {SliceOf(tokens, 0, 20, {0}), SliceOf(tokens, 0, 1, {1})}};
    CheckedKernels checked;
    EXPECT_TRUE(IsOk(CheckForward(*device_, KvBlockFormat::kOpaque, {shape, {step}}, checked)))
        << FormatName(encoding.format);
  }
}

INSTANTIATE_FOR_EACH_TARGET(KernelsTest);

}  // namespace
}  // namespace rekindle
