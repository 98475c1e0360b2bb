// Tests the operations and the pages of the families that keep a window or a recurrent state.
#include <cmath>
#include <limits>
#include <variant>

#include "engine/check/filtered_model.h"
#include "engine/check/forward_check.h"
#include "engine/check/reference.h"
#include "engine/check/stored_kv.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cpu/harness.h"

namespace rekindle {
namespace {

using enum HybridFamily;

class HybridKernelsTest : public TargetTest {
 protected:
  // Compares each operation with the reference, on a sequence that is computed in these slices. The
  // reference continues from the backend's values, so the tolerance is that of one operation.
  void ExpectEachOperation(const Program& program, const std::vector<int>& slice_tokens) {
    const Model ours = Must(RandomModel(program, 1, *device_));
    const Model reference = Must(RandomModel(program, 1, *reference_));
    const std::vector<Step> steps = StepsOf(ours, slice_tokens);
    ReferenceKv kv;
    std::vector<ReferenceStep> expected;
    expected.reserve(steps.size());
    for (const Step& step : steps) expected.emplace_back(reference, step, kv, RoundToHalf);
    for (int last = 0; last < std::ssize(program.ops); ++last) {
      const Op& op = program.ops[last];
      SCOPED_TRACE(testing::Message() << NameOf(op) << ", operation " << last);
      for (ReferenceStep& step : expected) step.Run(op);
      // Attention's results show whether Rope was right.
      if (std::holds_alternative<op::Rope>(op)) continue;
      const Model model = FilterModel(ours, [&](int index, const Op&) { return index <= last; });
      const auto backend = Must(device_->NewBackend(model, LimitsFor(steps)));
      for (size_t i = 0; i < steps.size(); ++i) {
        Must(RunStep(*backend, steps[i].slices));
        for (const ValueId value : ValuesWritten(op)) {
          const auto rows = static_cast<int>(expected[i].rows(value).size());
          std::vector<float> actual = backend->ReadValue(value, rows);
          ASSERT_NO_FATAL_FAILURE(ExpectRowsClose(
              actual, expected[i].values(value),
              std::holds_alternative<op::Attention>(op) ? kHalfTolerance : kSingleTolerance));
          expected[i].values(value) = std::move(actual);
        }
      }
    }
  }

  // This has wider tolerances, which allow for packed weights and 8-bit KV.
  void ExpectCheckPasses(const HybridShape& shape, const std::vector<int>& slice_tokens) {
    const Model ours = Must(RandomModel(HybridProgram(shape), 1, *device_));
    const Model reference = Must(RandomModel(ours.program, 1, *reference_));
    CheckedKernels checked;
    EXPECT_TRUE(IsOk(CheckModel(*device_, KvBlockFormat::kOpaque,
                                {ours, reference, StepsOf(ours, slice_tokens)}, checked)))
        << HybridFamilyName(shape.family) << ", " << FormatName(shape.matrices.format);
  }

  // Returns the shape's program, up to its first operation of this kind.
  template <typename Last>
  static Program ProgramUpTo(const HybridShape& shape) {
    Program program = HybridProgram(shape);
    const auto is_last = [](const Op& op) { return std::holds_alternative<Last>(op); };
    program.ops.erase(std::ranges::find_if(program.ops, is_last) + 1, program.ops.end());
    return program;
  }

 private:
  static std::vector<Step> StepsOf(const Model& model, const std::vector<int>& slice_tokens) {
    const int length = std::reduce(slice_tokens.begin(), slice_tokens.end());
    const std::vector<Token> tokens = RandomTokens(length, model.program.vocab, 2);
    std::vector<Step> steps;
    int begin = 0;
    for (const int count : slice_tokens) {
      steps.push_back({{}, {PagedSliceOf(model, tokens, begin, begin + count)}});
      begin += count;
    }
    return steps;
  }

  std::unique_ptr<Device> reference_ = NewReferenceDevice();
};

TEST_P(HybridKernelsTest, EveryOperationOfEveryFamily) {
  for (const HybridFamily family : kHybridFamilies) {
    SCOPED_TRACE(HybridFamilyName(family));
    HybridShape shape = RaggedHybrid(family);
    shape.window_tokens = 9;
    ExpectEachOperation(HybridProgram(shape), {2, 13, 1});
  }
}

TEST_P(HybridKernelsTest, WindowsOfAnySizeWithSinks) {
  for (const int window : {1, 17, 64, 100, 256, 270}) {
    SCOPED_TRACE(window);
    HybridShape shape = RaggedHybrid(kGptOss);
    shape.head_size = 16;
    shape.window_tokens = window;
    ExpectEachOperation(ProgramUpTo<op::Attention>(shape), {63, 1, 1, 270, 1});
  }
}

TEST_P(HybridKernelsTest, HeadsOfTwoLargeSizesInOneModel) {
  HybridShape shape = RaggedHybrid(kGemma4);
  shape.layers = 1;
  shape.heads = 2;
  shape.head_size = 512;
  shape.window_head_size = 256;
  ExpectEachOperation(HybridProgram(shape), {14, 1});
}

TEST_P(HybridKernelsTest, StatesOfAnyShapeOverSeveralRunsOfTokens) {
  // The last state's convolution has pieces of more than one task.
  for (const StateGroup& state :
       {StateGroup{0, 3, 1, 16, 16, kMaxConvTaps}, {0, 2, 2, 48, 80, 2}, {0, 4, 2, 128, 64, 4}}) {
    for (const HybridFamily family : {kQwen35, kNemotronH}) {
      SCOPED_TRACE(testing::Message() << HybridFamilyName(family) << ", " << state.key_size);
      HybridShape shape = RaggedHybrid(family);
      shape.state = state;
      ExpectEachOperation(ProgramUpTo<op::GatedNorm>(shape), {1, 2, 70, 1});
    }
  }
}

TEST_P(HybridKernelsTest, TheStateSpaceKeepsItsStepWithinTheLimits) {
  Program program = ProgramUpTo<op::StateSpace>(RaggedHybrid(kNemotronH));
  for (const auto& [least, greatest] : {std::pair(0.0F, 1e-4F), std::pair(5.0F, 6.0F)}) {
    std::get<op::StateSpace>(program.ops.back()).least_step = least;
    std::get<op::StateSpace>(program.ops.back()).greatest_step = greatest;
    ExpectEachOperation(program, {9});
  }
}

TEST_P(HybridKernelsTest, SoftCapsFarBelowAndFarAboveTheLogits) {
  HybridShape shape = RaggedHybrid(kGemma4);
  shape.layers = 0;
  Program program = HybridProgram(shape);
  for (const float cap : {0.01F, 30.0F, 1e5F}) {
    std::get<op::Linear>(program.ops.back()).soft_cap = cap;
    ExpectEachOperation(program, {1});
  }
}

TEST_P(HybridKernelsTest, EveryFamilyWithPackedWeightsAndCompactKv) {
  for (const HybridFamily family : kHybridFamilies) {
    HybridShape shape = {.family = family, .layers = 1, .vocab = 71, .window_tokens = 5};
    shape.state.heads = 2;
    shape.kv_type = KvType::k8Bit;
    for (const WeightFormat format : {WeightFormat::kFp8, WeightFormat::kMxfp4}) {
      shape.matrices = {format, 32};
      ExpectCheckPasses(shape, {7, 1});
    }
  }
}

INSTANTIATE_FOR_EACH_TARGET(HybridKernelsTest);

class HybridPagesTest : public testing::Test {
 protected:
  void Load(HybridFamily family, std::string_view without = "") {
    const Model whole = Must(RandomModel(HybridProgram(RaggedHybrid(family)), 1, *device_));
    backend_.reset();
    model_ = FilterModel(whole, [&](int, const Op& op) { return NameOf(op) != without; });
    backend_ = Must(device_->NewBackend(model_, RoomyLimits(2)));
    host_ = Must(device_->AllocateHost(BlockBytes(model_)));
  }

  Slice Tokens(int begin, int end) const { return PagedSliceOf(model_, tokens_, begin, end); }

  // Returns the part of a state's pages that is in use.
  std::vector<float> ReadState(const std::vector<BlockId>& pages) {
    std::vector<float> state;
    for (int page = 0; page < std::ssize(pages); ++page) {
      EXPECT_TRUE(IsOk(ReadBlock(*backend_, pages[page], host_->bytes())));
      const auto* numbers = reinterpret_cast<const float*>(host_->bytes().data());
      state.insert(state.end(), numbers,
                   numbers + model_.program.kv.UsedBytes(CacheGroup::kState, page) / sizeof(float));
    }
    return state;
  }

  const std::vector<Token> tokens_ = RandomTokens(500, 71, 1);
  std::unique_ptr<Device> device_ = NewCpuDevice();
  Model model_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<HostMemory> host_;
};

TEST_F(HybridPagesTest, ASnapshotIsOnlyReadAndServesSeveralSlices) {
  for (const HybridFamily family : {kQwen35, kNemotronH}) {
    Load(family);
    const std::vector<BlockId> snapshot = Tokens(0, 64).state_to;
    const int pages = static_cast<int>(snapshot.size());
    ASSERT_GT(pages, 1);
    Must(RunStep(*backend_, {Tokens(0, 64)}));
    const std::vector<float> before = ReadState(snapshot);

    // The step takes more than one pass, and its second slice lies in two of them.
    std::vector forks = {Tokens(64, 300), Tokens(64, 300)};
    forks[0].state_to = BlockRange(20, pages);
    forks[1].state_to = BlockRange(40, pages);
    std::iota(forks[1].blocks.begin() + 1, forks[1].blocks.end(), 60);
    Must(RunStep(*backend_, forks));
    std::vector<float> logits = backend_->ReadLogits();
    EXPECT_EQ(ReadState(snapshot), before);

    Must(RunStep(*backend_, {Tokens(64, 300)}));
    EXPECT_NE(ReadState(snapshot), before);
    for (const Slice& fork : forks) EXPECT_EQ(ReadState(fork.state_to), ReadState(snapshot));
    EXPECT_EQ(std::vector(logits.begin(), logits.begin() + 71), backend_->ReadLogits());
    EXPECT_EQ(std::vector(logits.begin() + 71, logits.end()), backend_->ReadLogits());
  }
}

TEST_F(HybridPagesTest, ADecayingStateBecomesZeroWithoutBecomingSubnormal) {
  for (const HybridFamily family : {kQwen35, kNemotronH}) {
    // Without the convolution, keys and values are zero, so the state only decays.
    Load(family, op::Conv::kName);
    const std::vector<BlockId> pages = Tokens(0, 1).state_to;
    const float small = 1.5F * std::numeric_limits<float>::min();
    std::fill_n(reinterpret_cast<float*>(host_->bytes().data()),
                host_->bytes().size() / sizeof(float), small);
    for (const BlockId page : pages) ASSERT_TRUE(IsOk(WriteBlock(*backend_, host_->bytes(), page)));
    std::vector<float> state;
    for (int position = 1; position < 40; ++position) {
      Must(RunStep(*backend_, {Tokens(position, position + 1)}));
      state = ReadState(pages);
      ASSERT_TRUE(
          std::ranges::none_of(state, [](float x) { return std::fpclassify(x) == FP_SUBNORMAL; }));
    }
    EXPECT_GT(std::ranges::count(state, 0.0F), 0);
  }
}

TEST_F(HybridPagesTest, RefusesListsOfPagesThatDoNotFitTheSlice) {
  const auto run_changed = [&](int begin, int end, auto change) {
    Slice slice = Tokens(begin, end);
    change(slice);
    return RunStep(*backend_, {slice});
  };
  Load(kGptOss);
  EXPECT_TRUE(FailsWith(run_changed(130, 200, [](Slice& s) { s.window_pages.pop_back(); }),
                        "window of positions [130, 200) needs 8 pages, but has 7"));
  EXPECT_TRUE(FailsWith(run_changed(0, 1, [](Slice& s) { s.window_pages[1] = 64; }), "block 64"));
  EXPECT_TRUE(FailsWith(run_changed(0, 1, [](Slice& s) { s.state_to = {9}; }), "state of 0 pages"));
  Load(kQwen35);
  EXPECT_TRUE(FailsWith(run_changed(0, 1, [](Slice& s) { s.state_from = s.state_to; }),
                        "position 0 needs a state of 0 pages before it"));
  EXPECT_TRUE(FailsWith(run_changed(5, 6, [](Slice& s) { s.state_from.clear(); }), "position 5"));
  EXPECT_TRUE(FailsWith(run_changed(5, 6, [](Slice& s) { s.state_to.pop_back(); }), "position 5"));
  EXPECT_TRUE(FailsWith(run_changed(5, 6, [](Slice& s) { s.state_from[0] = -1; }), "block -1"));
  EXPECT_TRUE(FailsWith(run_changed(5, 6, [](Slice& s) { s.state_to[0] = 64; }), "block 64"));
  EXPECT_TRUE(
      FailsWith(run_changed(5, 6, [](Slice& s) { s.state_to[0] = 50; }), "both have page 1"));
}

TEST_F(HybridPagesTest, RefusesShapesThatItsKernelsLack) {
  const auto build_changed = [&](auto change) {
    Model model = model_;
    change(model.program.kv);
    return device_->NewBackend(model, RoomyLimits(1)).status();
  };
  Load(kQwen35);
  EXPECT_TRUE(FailsWith(build_changed([](KvLayout& kv) { kv.state.key_size = 24; }), "24 and 48"));
  EXPECT_TRUE(
      FailsWith(build_changed([](KvLayout& kv) { kv.state.key_heads = 4; }), "4 key heads"));
  EXPECT_TRUE(FailsWith(build_changed([](KvLayout& kv) { kv.state.conv_taps = 9; }), "9 taps"));
  Load(kGemma4);
  EXPECT_TRUE(FailsWith(build_changed([](KvLayout& kv) { kv.window.head_size = 40; }), "size 40"));
  EXPECT_TRUE(FailsWith(build_changed([](KvLayout& kv) { kv.window.head_size = 32; }), "24 RoPE"));
  EXPECT_TRUE(FailsWith(build_changed([](KvLayout& kv) { kv.window.window_tokens = 0; }),
                        "must have a window"));
}

}  // namespace
}  // namespace rekindle
