#include <atomic>
#include <cstring>
#include <future>

#include "engine/check/blocking.h"
#include "engine/check/forward_check.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using emulation::Held;
using Tokens = StatusOr<std::vector<SampledToken>>;

constexpr int kVocab = 500;
constexpr BackendLimits kLimits = {kCheckBlocks, 100, 6, 256};

Slice Sampled(int sequence, int position, int tokens) {
  return SliceOf(sequence, position, tokens, kVocab, true);
}

Program TwoLayers() {
  ExampleShape shape = OneLayerShape(48, 56, 2, 1, 64, kVocab);
  shape.layers = 2;
  return ExampleProgram(shape);
}

// A model on one GPU, with host memory for one block.
struct Rig {
  explicit Rig(std::unique_ptr<Gpu> opened) : gpu(std::move(opened)) {}

  std::future<Tokens> Run(std::vector<Slice> slices) const {
    std::promise<Tokens> promise;
    std::future<Tokens> future = promise.get_future();
    backend->Run({{}, std::move(slices)},
                 [promise = std::move(promise)](Tokens got) mutable { promise.set_value(got); });
    return future;
  }

  std::future<Status> Copy(BlockId block, bool to_host) const {
    std::promise<Status> promise;
    std::future<Status> future = promise.get_future();
    auto done = [promise = std::move(promise)](Status got) mutable { promise.set_value(got); };
    if (to_host) {
      backend->CopyToHost(block, host->bytes(), std::move(done));
    } else {
      backend->CopyToDevice(host->bytes(), block, std::move(done));
    }
    return future;
  }
  std::future<Status> Store(BlockId block) const { return Copy(block, true); }
  std::future<Status> Load(BlockId block) const { return Copy(block, false); }

  std::string HostBytes() const {
    return {reinterpret_cast<const char*>(host->bytes().data()), host->bytes().size()};
  }

  std::unique_ptr<Gpu> gpu;
  Model model = Must(RandomModel(TwoLayers(), 1, *gpu));
  std::unique_ptr<HostMemory> host = Must(gpu->AllocateHost(model.program.kv.page_bytes()));
  std::unique_ptr<Backend> backend = Must(gpu->NewBackend(model, kLimits));
};

using CudaBackend = EmulatedGpuTest;

TEST_F(CudaBackend, ADecodeStepIsOneGraphAndNoLogitsCrossTheLink) {
  const Rig rig(Open());
  Must(rig.Run({Sampled(0, 0, 9), Sampled(1, 0, 9), Sampled(2, 0, 9)}).get());
  const emulation::Counts before = emulation::Count();
  EXPECT_EQ(Must(rig.Run({Sampled(0, 9, 1), Sampled(1, 9, 1), Sampled(2, 9, 1)}).get()).size(), 3);
  const emulation::Counts after = emulation::Count();
  EXPECT_EQ(after.graph_launches - before.graph_launches, 1);
  // One kernel copies the step in, and one samples.
  EXPECT_EQ(after.launches - before.launches, 2);
  EXPECT_EQ(after.bytes_copied_to_host, before.bytes_copied_to_host);
}

TEST_F(CudaBackend, AfterWarmingUpNoStepHasAProductOfANewShape) {
  Rig rig(Open());
  BackendLimits limits = kLimits;
  limits.step_tokens = limits.context_tokens = 300;
  limits.warms_up = true;
  rig.backend = Must(rig.gpu->NewBackend(rig.model, limits));
  const int64_t before = emulation::Count().first_gemms;
  for (const int tokens : {2, 6, 9, 41, 130, 270, 298}) {
    Must(rig.Run({Sampled(0, 0, tokens), Sampled(1, 0, 1)}).get());
  }
  EXPECT_EQ(emulation::Count().first_gemms, before);
}

// A product rounds its rows up, but never past the end of a buffer.
TEST_F(CudaBackend, TakesLimitsWithMoreSlicesThanTokens) {
  Rig rig(Open());
  rig.backend = Must(rig.gpu->NewBackend(rig.model, {kCheckBlocks, 10, 64, 256}));
  EXPECT_EQ(Must(rig.Run({Sampled(0, 0, 1), Sampled(1, 0, 1)}).get()).size(), 2);
}

TEST_F(CudaBackend, StepsPlannedAheadCarryTheirTokensOnTheDevice) {
  const auto decode = [](int position) {
    std::vector<Slice> slices = {Sampled(0, position, 1), Sampled(1, position, 1)};
    if (position % 2 == 1) std::swap(slices[0], slices[1]);
    for (Slice& slice : slices) slice.sample->top_logprobs = 1;
    return slices;
  };
  const std::vector<Slice> prompts = {Sampled(0, 0, 5), Sampled(1, 0, 5)};
  const Rig waiting(Open());
  const Rig ahead(Open());
  EXPECT_EQ(ahead.backend->pipeline_depth(), 2);

  emulation::Hold(Held::kEverything);
  std::vector<std::future<Tokens>> results;
  results.push_back(ahead.Run(prompts));
  for (int position = 5; position < 9; ++position) {
    std::vector<Slice> slices = decode(position);
    slices[0].carried_from = 1;
    slices[1].carried_from = 0;
    results.push_back(ahead.Run(slices));
  }
  emulation::Hold(Held::kNothing);

  std::vector<SampledToken> drawn = Must(waiting.Run(prompts).get());
  for (int position = 5; position < 9; ++position) {
    std::vector<Slice> slices = decode(position);
    slices[0].tokens = {drawn[1].token};
    slices[1].tokens = {drawn[0].token};
    drawn = Must(waiting.Run(slices).get());
    EXPECT_EQ(Must(results[position - 4].get()), drawn);
  }
}

TEST_F(CudaBackend, AStoreRightAfterTheStepThatWritesTheBlockHasItsBytes) {
  const Rig rig(Open());
  const Slice prompt = Sampled(0, 0, kBlockTokens);
  emulation::Hold(Held::kEverything);
  auto step = rig.Run({prompt});
  auto store = rig.Store(prompt.blocks[0]);
  emulation::Hold(Held::kNothing);
  ASSERT_TRUE(IsOk(store.get()));
  const std::string early = rig.HostBytes();
  Must(step.get());
  ASSERT_TRUE(IsOk(rig.Store(prompt.blocks[0]).get()));
  EXPECT_TRUE(early == rig.HostBytes());
}

TEST_F(CudaBackend, ALoadWaitsForTheStepThatStillReadsTheBlock) {
  const Rig rig(Open());
  Must(rig.Run({Sampled(0, 0, kBlockTokens)}).get());
  Slice next = Sampled(0, kBlockTokens, 1);
  next.sample->top_logprobs = 3;
  const Tokens undisturbed = rig.Run({next}).get();

  emulation::Hold(Held::kEverything);
  auto step = rig.Run({next});
  auto load = rig.Load(next.blocks[0]);  // This overwrites the block with zeros.
  emulation::Hold(Held::kNothing);
  EXPECT_EQ(step.get(), undisturbed);
  ASSERT_TRUE(IsOk(load.get()));
  EXPECT_NE(rig.Run({next}).get(), undisturbed);
}

TEST_F(CudaBackend, StepsRunWhileBlocksAreOnTheMove) {
  const Rig rig(Open());
  emulation::Hold(Held::kCopies);
  auto store = rig.Store(1);
  auto load = rig.Load(2);
  EXPECT_TRUE(IsOk(rig.Run({Sampled(0, 0, 5)}).get()));
  EXPECT_TRUE(IsOk(rig.Run({Sampled(0, 5, 1)}).get()));
  EXPECT_EQ(store.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  emulation::Hold(Held::kNothing);
  EXPECT_TRUE(IsOk(store.get()));
  EXPECT_TRUE(IsOk(load.get()));
}

TEST_F(CudaBackend, ACopyDoesNotWaitForStepsThatLeaveItsBlockAlone) {
  const Rig rig(Open());
  const Slice next = Sampled(0, kBlockTokens, 1);
  Must(rig.Run({Sampled(0, 0, kBlockTokens)}).get());
  emulation::Hold(Held::kAllButCopies);
  auto first = rig.Run({next});
  auto second = rig.Run({Sampled(0, kBlockTokens + 1, 1)});
  auto store = rig.Store(next.blocks[0]);
  const std::future_status stored = store.wait_for(std::chrono::minutes(1));
  auto load = rig.Load(Sampled(1, 0, 1).blocks[0]);
  EXPECT_EQ(stored, std::future_status::ready);
  EXPECT_EQ(load.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_EQ(first.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  emulation::Hold(Held::kNothing);
  EXPECT_TRUE(IsOk(second.get()));
}

TEST_F(CudaBackend, ABlockMaySpanTwoRegistrationsOfALargeHostTier) {
  constexpr size_t kGibibyte = size_t{1} << 30;
  const Rig rig(Open());
  const size_t size = rig.host->bytes().size();
  const auto tier = Must(rig.gpu->AllocateHost(static_cast<int64_t>(2 * kGibibyte + size)));
  const size_t seam = 2 * kGibibyte - reinterpret_cast<uintptr_t>(tier->bytes().data()) % kGibibyte;
  const std::span<std::byte> slot = tier->bytes().subspan(seam - 4096, size);
  for (size_t i = 0; i < size; ++i) slot[i] = static_cast<std::byte>(i % 251);
  const std::string wanted(reinterpret_cast<const char*>(slot.data()), size);

  ASSERT_TRUE(IsOk(CopyToDeviceAndWait(*rig.backend, slot, 3)));
  ASSERT_TRUE(IsOk(rig.Store(3).get()));
  EXPECT_TRUE(rig.HostBytes() == wanted);
  std::ranges::fill(slot, std::byte{0});
  ASSERT_TRUE(IsOk(CopyToHostAndWait(*rig.backend, 3, slot)));
  EXPECT_EQ(std::memcmp(slot.data(), wanted.data(), size), 0);
}

TEST_F(CudaBackend, ABlockMovesBetweenGpusThroughEithersHostMemoryOnAnyThread) {
  emulation::Install({.gpus = {{}, {}}});
  const Rig first(Open(0));
  const Rig second(Open(1));
  Slice next = Sampled(0, kBlockTokens, 2);
  next.sample->top_logprobs = 3;
  Must(first.Run({Sampled(0, 0, kBlockTokens)}).get());
  ASSERT_TRUE(IsOk(first.Store(next.blocks[0]).get()));
  const Tokens wanted = first.Run({next}).get();

  next.blocks[0] = 7;
  std::thread([&] {
    ASSERT_TRUE(IsOk(CopyToDeviceAndWait(*second.backend, first.host->bytes(), 7)));
    EXPECT_EQ(second.Run({next}).get(), wanted);
  }).join();
}

TEST_F(CudaBackend, ACudaErrorFailsEveryPendingAndLaterCallOnThatGpuAlone) {
  for (const int operations : {0, 5, 20}) {
    emulation::Install({.gpus = {{}, {}}});
    const Rig healthy(Open(0));
    const Rig rig(Open(1));
    emulation::Hold(Held::kEverything);
    emulation::FailAfter(1, operations);
    auto first = rig.Run({Sampled(0, 0, 5)});
    const BlockId block = Sampled(0, 0, 5).blocks[0];
    auto store = rig.Store(block);
    auto second = rig.Run({Sampled(0, 5, 1)});
    auto load = rig.Load(block);
    emulation::Hold(Held::kNothing);
    for (const Status& status :
         {first.get().status(), second.get().status(), store.get(), load.get(),
          rig.Run({Sampled(1, 0, 1)}).get().status(), rig.Store(1).get(), rig.Load(1).get()}) {
      EXPECT_TRUE(FailsWith(status, "cudaErrorIllegalAddress")) << operations;
    }
    EXPECT_TRUE(IsOk(healthy.Run({Sampled(0, 0, 5)}).get()));
  }
}

TEST_F(CudaBackend, DestructionWaitsForEveryCallback) {
  Rig rig(Open());
  std::atomic<int> succeeded = 0;
  for (int i = 0; i < 3; ++i) {
    rig.backend->Run({{}, {Sampled(i, 0, 5)}}, [&](const Tokens& got) { succeeded += got.ok(); });
    rig.backend->CopyToHost(i, rig.host->bytes(), [&](const Status& s) { succeeded += s.ok(); });
  }
  rig.backend.reset();
  EXPECT_EQ(succeeded, 6);
}

TEST_F(CudaBackend, EditsOfEveryTokenOutgrowTheUsualRoom) {
  const auto gpu = Open();
  constexpr int kLargeVocab = 30000;
  const Model model =
      Must(RandomModel(ExampleProgram(OneLayerShape(8, 8, 1, 1, 64, kLargeVocab)), 1, *gpu));
  const auto backend = Must(gpu->NewBackend(model, kLimits));
  Slice slice = Sampled(0, 0, 1);
  Must(RunAndWait(*backend, {{}, {slice}}));
  for (Token token = 0; token < kLargeVocab; ++token) {
    slice.sample->edits.push_back({token, 1, token == 29876 ? 0 : -100.0F});
  }
  EXPECT_EQ(Must(RunAndWait(*backend, {{}, {slice}}))[0].token, 29876);
}

TEST_F(CudaBackend, RefusesAStepThatWouldLeaveItsMemory) {
  const std::pair<void (*)(Slice&), const char*> faults[] = {
      {[](Slice& s) { s.tokens[0] = kVocab; }, "token 500 is not in"},
      {[](Slice& s) { s.tokens[0] = -1; }, "token -1 is not in"},
      {[](Slice& s) { s.blocks[0] = kCheckBlocks; }, "block 128 is not in"},
      {[](Slice& s) { s.position = kBlockTokens; }, "do not fit 1 blocks"},
      {[](Slice& s) { s = Sampled(0, 256, 1); }, "a context of 256"},
      {[](Slice& s) { s = Sampled(0, 0, 101); }, "101 tokens"},
      {[](Slice& s) { s.carried_from = 0; }, "cannot carry draw 0"},
      {[](Slice& s) { s.sample->edits = {{kVocab}}; }, "token 500 is not in"},
      {[](Slice& s) { s.sample->mask = {1}; }, "a mask of 1 words"},
      {[](Slice& s) { s.sample->top_logprobs = 21; }, "21 log-probabilities"}};
  for (const auto& [spoil, message] : faults) {
    Slice slice = Sampled(0, 0, 1);
    spoil(slice);
    EXPECT_TRUE(FailsWith(Rig(Open()).Run({slice}).get(), message));
  }
  EXPECT_TRUE(FailsWith(Rig(Open()).Run({}).get(), "0 slices"));
  EXPECT_TRUE(FailsWith(Rig(Open()).Store(kCheckBlocks).get(), "cannot copy block 128"));
}

}  // namespace
}  // namespace rekindle
