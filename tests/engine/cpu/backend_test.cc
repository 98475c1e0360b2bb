#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include "engine/check/filtered_model.h"
#include "engine/check/reference.h"
#include "engine/cpu/worker_pool.h"
#include "engine/weights/load_model.h"
#include "tests/engine/cpu/harness.h"

namespace rekindle {
namespace {

class BackendTest : public testing::Test {
 protected:
  std::unique_ptr<Backend> NewBackend() {
    return Must(device_->NewBackend(model_, RoomyLimits(2)));
  }

  const ExampleShape shape_ = RaggedShape();
  const std::vector<Token> tokens_ = RandomTokens(100, shape_.vocab, 1);
  std::unique_ptr<Device> device_ = NewCpuDevice();
  const Model model_ = Must(RandomModel(ExampleProgram(shape_), 1, *device_));
  std::unique_ptr<HostMemory> host_ = Must(device_->AllocateHost(BlockBytes(model_)));
  std::unique_ptr<Backend> backend_ = NewBackend();
};

TEST_F(BackendTest, SamplesFromEachSlicesOwnLogits) {
  std::vector slices = {SliceOf(tokens_, 0, 9, {0}), SliceOf(tokens_, 0, 5, {1}),
                        SliceOf(tokens_, 0, 7, {2})};
  slices[0].sample.reset();
  slices[2].sample->edits = {{.token = 70, .add = 1000}};
  const std::vector<SampledToken> drawn = Must(RunStep(*backend_, slices));
  const std::vector<float> logits = backend_->ReadLogits();
  ASSERT_EQ(drawn.size(), 2);
  ASSERT_EQ(logits.size(), 2 * shape_.vocab);
  EXPECT_EQ(drawn[0].token,
            std::max_element(logits.begin(), logits.begin() + shape_.vocab) - logits.begin());
  EXPECT_EQ(drawn[1].token, 70);
  EXPECT_LT(logits.back(), 100);
}

TEST_F(BackendTest, CarriesATokenFromTheStepQueuedBefore) {
  Slice forced = SliceOf(tokens_, 0, 9, {1});
  forced.sample->edits = {{.token = tokens_[9], .add = 1000}};
  Slice carried = SliceOf(tokens_, 9, 10, {1});
  carried.tokens = {-1};
  carried.carried_from = 1;
  std::future<StepResult> first;
  backend_->Run({{}, {SliceOf(tokens_, 0, 3, {0}), forced}}, Fulfil(first));
  Must(RunStep(*backend_, {carried}));
  const std::vector<float> logits = backend_->ReadLogits();

  Must(RunStep(*backend_, {SliceOf(tokens_, 0, 10, {2})}));
  EXPECT_EQ(logits, backend_->ReadLogits());
}

TEST_F(BackendTest, ABlockCopiedBehindItsStepContinuesElsewhere) {
  std::future<StepResult> step;
  backend_->Run({{}, {SliceOf(tokens_, 0, 100, {7, 8})}}, Fulfil(step));
  ASSERT_TRUE(IsOk(ReadBlock(*backend_, 7, host_->bytes())));

  const auto other = NewBackend();
  ASSERT_TRUE(IsOk(WriteBlock(*other, host_->bytes(), 3)));
  Must(RunStep(*other, {SliceOf(tokens_, 63, 100, {4, 5})}, {{.from = 3, .to = 4}}));
  EXPECT_EQ(other->ReadLogits(), backend_->ReadLogits());
}

TEST_F(BackendTest, ACopyAndALaterStepDoNotWaitForEachOther) {
  // Each callback blocks its thread until the other callback has begun.
  std::promise<void> copied;
  std::promise<void> stepped;
  const auto meet = [](std::promise<void>& mine, std::promise<void>& other) {
    mine.set_value();
    EXPECT_EQ(other.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  };
  backend_->CopyToHost(0, host_->bytes(), [&](const Status&) { meet(copied, stepped); });
  backend_->Run({{}, {SliceOf(tokens_, 0, 9, {1})}},
                [&](const StepResult&) { meet(stepped, copied); });
  backend_.reset();
}

TEST_F(BackendTest, DestructionCompletesWhatIsQueued) {
  std::atomic<int> completed = 0;
  for (int i = 0; i < 10; ++i) {
    backend_->Run({{}, {SliceOf(tokens_, 0, 9, {i})}},
                  [&](const StepResult& result) { completed += result.ok() ? 1 : 0; });
    backend_->CopyToHost(i, host_->bytes(),
                         [&](const Status& status) { completed += status.ok() ? 1 : 0; });
  }
  backend_.reset();
  EXPECT_EQ(completed, 20);
}

TEST_F(BackendTest, RefusesWorkOutsideItsLimits) {
  Slice carried = SliceOf(tokens_, 0, 1, {0});
  carried.carried_from = 0;
  const Slice one = SliceOf(tokens_, 0, 1, {0});
  Slice late = one;
  late.position = 2048;
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {}), "0 slices"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, std::vector(257, one)), "257 slices"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, std::vector(21, SliceOf(tokens_, 0, 100, {0, 1}))),
                        "2100 tokens"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {late}), "context of 2048"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {SliceOf(tokens_, 0, 65, {0})}), "cannot hold 65"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {SliceOf(tokens_, 0, 1, {64})}), "block 64"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {one}, {{.from = -1, .to = 0}}), "block -1"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {SliceOf({71}, 0, 1, {0})}), "token 71"));
  EXPECT_TRUE(FailsWith(RunStep(*backend_, {carried}), "cannot carry"));
  EXPECT_TRUE(FailsWith(ReadBlock(*backend_, 64, host_->bytes()), "block 64"));
  EXPECT_TRUE(FailsWith(WriteBlock(*backend_, host_->bytes().first(10), 0), "10 bytes"));
}

TEST_F(BackendTest, RefusesWhatItCannotBuild) {
  EXPECT_TRUE(FailsWith(NewCpuDevice("mmx"), "no SIMD target \"mmx\""));
  EXPECT_TRUE(FailsWith(device_->NewBackend(model_, RoomyLimits(0)), "0 threads"));
  EXPECT_TRUE(FailsWith(device_->AllocateHost(int64_t{1} << 62), "cannot reserve"));
  EXPECT_TRUE(FailsWith(device_->Upload({.rows = 2, .columns = 0}, {}), "2 x 0 is empty"));
  EXPECT_TRUE(FailsWith(device_->Upload({.role = WeightRole::kGateUp, .rows = 3, .columns = 2},
                                        {.values = std::vector<std::byte>(12)}),
                        "gate and up"));
  const std::unique_ptr<Device> other = NewReferenceDevice();
  EXPECT_TRUE(
      FailsWith(device_->NewBackend(Must(RandomModel(model_.program, 1, *other)), RoomyLimits(1)),
                "not all uploaded to the CPU"));
}

TEST_F(BackendTest, RunsAProgramWithoutAnyOneOfItsOperations) {
  const Program program = ExampleProgram(EncodedShape({WeightFormat::kInt4, 32}, true));
  const Model whole = Must(RandomModel(program, 1, *device_));
  const auto logits_without = [&](int removed) {
    const Model model = FilterModel(whole, [&](int index, const Op&) { return index != removed; });
    const auto backend = Must(device_->NewBackend(model, RoomyLimits(2)));
    EXPECT_EQ(Must(RunStep(*backend, {SliceOf(tokens_, 0, 20, {0})})).size(), 1);
    return backend->ReadLogits();
  };
  const std::vector<float> expected = logits_without(-1);
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    const std::vector<float> logits = logits_without(index);
    EXPECT_EQ(logits.size(), expected.size());
    EXPECT_NE(logits, expected) << NameOf(program.ops[index]);
  }
}

TEST_F(BackendTest, ReadsOnlyTheRowsThatTheLastStepHad) {
  Must(RunStep(*backend_, {SliceOf(tokens_, 0, 9, {0}), SliceOf(tokens_, 0, 5, {1})}));
  const ValueId logits = ValuesWritten(model_.program.ops.back()).back();
  EXPECT_EQ(backend_->ReadValue(logits, 2), backend_->ReadLogits());
  EXPECT_TRUE(backend_->ReadValue(logits, 3).empty());
  EXPECT_TRUE(backend_->ReadValue(-1, 1).empty());
}

int64_t ResidentBytes() {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST_F(BackendTest, BeyondTheirFirst256MiBCachesAreCommittedOnlyAsTheyAreUsed) {
  constexpr int64_t kSize = int64_t{1} << 30;
  const int64_t before = ResidentBytes();
  ASSERT_GT(before, 0);
  BackendLimits limits = RoomyLimits(2);
  limits.blocks = static_cast<int>(kSize / BlockBytes(model_));
  const auto backend = Must(device_->NewBackend(model_, limits));
  const auto host = Must(device_->AllocateHost(kSize));
  Must(RunStep(*backend, {SliceOf(tokens_, 0, 100, {0, limits.blocks - 1})}));
  EXPECT_LT(ResidentBytes() - before, 2 * (int64_t{256} << 20) + kSize / 16);
}

TEST_F(BackendTest, WeightsTakeLittleMoreThanTheirPackedSize) {
  std::vector<Encoding> encodings = PackedEncodings();
  encodings.emplace_back();
  for (const Encoding& encoding : encodings) {
    const Weight weight = {
        .role = WeightRole::kGateUp,
        .experts = 4,
        .rows = 512,
        .columns = 1024,
        .encoding = {encoding.format, encoding.group_columns, encoding.has_zeros},
        .parts = {{"experts", 512}}};
    const WeightData data = RandomWeightData(weight, 1);
    const std::unique_ptr<Device> device = NewCpuDevice();
    std::vector<std::unique_ptr<DeviceWeight>> uploaded;
    const int64_t before = ResidentBytes();
    // There must be enough of them for a partly used huge page not to matter.
    int64_t packed_bytes = 0;
    for (; packed_bytes < 48 << 20; packed_bytes += WeightBytes(weight)) {
      uploaded.push_back(Must(device->Upload(weight, data)));
    }
    EXPECT_LT(ResidentBytes() - before, packed_bytes * 11 / 10) << FormatName(encoding.format);
  }
}

TEST(WorkerPoolTest, RunsEachTaskOnceWithMoreThreadsThanCores) {
  cpu::WorkerPool pool(2 * static_cast<int>(std::thread::hardware_concurrency()) + 1);
  std::vector<std::atomic<int>> busy(pool.threads());
  for (int loop = 0; loop < 3000; ++loop) {
    std::vector<int> runs(loop % 41);
    pool.Run(static_cast<int>(runs.size()), [&](int task, int thread) {
      EXPECT_EQ(++busy[thread], 1);
      ++runs[task];
      --busy[thread];
    });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST(WorkerPoolTest, WakesSleepingThreads) {
  cpu::WorkerPool pool(3);
  for (int loop = 0; loop < 5; ++loop) {
    // This is far longer than a thread spins.
    const auto linger = [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); };
    linger();
    // No task ends until each thread has one. The calling thread's task ends first, so that thread
    // has to sleep until the others end.
    std::atomic<int> started = 0;
    std::atomic<int> ended = 0;
    pool.Run(3, [&](int /*task*/, int thread) {
      for (++started; started < 3;) std::this_thread::yield();
      if (thread != 0) linger();
      ++ended;
    });
    EXPECT_EQ(ended, 3);
  }
}

}  // namespace
}  // namespace rekindle
