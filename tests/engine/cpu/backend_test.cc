#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <map>

#include "engine/cpu/worker_pool.h"
#include "engine/models/transformer.h"
#include "tests/engine/cpu/harness.h"

namespace rekindle {
namespace {

template <typename T>
std::string BitsOf(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

struct Sequence {
  std::vector<Token> tokens;
  std::vector<BlockId> blocks;
  int computed = 0;
};

// The exact bits of the logits after some tokens, and of the full KV blocks, by sequence and
// position.
struct Outcome {
  std::map<std::pair<int, int>, std::string> logits;
  std::map<std::pair<int, int>, std::string> kv;
};

struct Schedule {
  int threads = 1;
  std::vector<int> slice_tokens;  // Each slice's length is drawn from these.
  bool batched = false;
  uint16_t stale = 0;  // What every block holds at first.
};

class ExactnessTest : public TargetTest {
 protected:
  Outcome Compute(const Network& network, const Schedule& schedule) {
    const BackendLimits limits = RoomyLimits(schedule.threads);
    const auto backend = Must(device_->NewBackend(network, limits));
    const auto host = Must(device_->AllocateHost(BlockBytes(network.shape())));
    for (size_t at = 0; at < host->bytes().size(); at += 2) {
      std::memcpy(&host->bytes()[at], &schedule.stale, 2);
    }
    std::vector<BlockId> free = BlockRange(0, limits.blocks);
    std::ranges::shuffle(free, random_);
    for (const BlockId block : free) EXPECT_TRUE(IsOk(WriteBlock(*backend, host->bytes(), block)));

    std::vector<Sequence> sequences;
    for (const int length : {3, 600, 64, 129, 257}) {
      sequences.push_back({RandomTokens(length, network.shape().vocab, length),
                           {free.end() - BlocksFor(length), free.end()}});
      free.resize(free.size() - BlocksFor(length));
    }
    Outcome outcome;
    while (Advance(*backend, schedule, sequences, outcome)) continue;
    for (int i = 0; i < std::ssize(sequences); ++i) {
      for (int block = 0; block < sequences[i].computed / kBlockTokens; ++block) {
        EXPECT_TRUE(IsOk(ReadBlock(*backend, sequences[i].blocks[block], host->bytes())));
        outcome.kv[{i, block}] = BitsOf(host->bytes());
      }
    }
    return outcome;
  }

 private:
  // Runs one step, unless everything has been computed.
  bool Advance(Backend& backend, const Schedule& schedule, std::vector<Sequence>& sequences,
               Outcome& outcome) {
    std::vector<Slice> slices;
    std::vector<std::pair<int, int>> drawing;
    for (int i = 0; i < std::ssize(sequences) && (schedule.batched || slices.empty()); ++i) {
      auto& [tokens, blocks, computed] = sequences[i];
      const int size = static_cast<int>(tokens.size());
      if (computed == size) continue;
      const int length = schedule.slice_tokens[random_() % schedule.slice_tokens.size()];
      const int end = std::min(size, computed + length);
      slices.push_back(SliceOf(tokens, computed, end, blocks));
      if (schedule.batched && end < size && random_() % 3 == 0) slices.back().sample.reset();
      if (slices.back().sample) drawing.emplace_back(i, end);
      computed = end;
    }
    if (slices.empty()) return false;
    EXPECT_EQ(Must(RunStep(backend, slices)).size(), drawing.size());
    const std::vector<float> logits = backend.ReadLogits();
    for (size_t row = 0; row < drawing.size(); ++row) {
      const size_t vocab = logits.size() / drawing.size();
      outcome.logits[drawing[row]] = BitsOf(std::span(logits).subspan(row * vocab, vocab));
    }
    return true;
  }

  std::mt19937 random_{1};
};

TEST_P(ExactnessTest, BatchesSlicesThreadsAndStaleBytesChangeNoBit) {
  constexpr uint16_t kNan = 0xffff;
  constexpr uint16_t kInfinity = 0x7c00;
  constexpr uint16_t kLargest = 0x7bff;
  constexpr uint16_t kInfiniteScale = 0x7f80;
  const std::vector<Schedule> schedules = {{2, {2048}, true, kNan},
                                           {3, {63, 64, 65}, true, kInfinity},
                                           {2, {1, 2, 3, 5, 11, 12, 13}, true, kNan},
                                           {2, {5, 70}, true, kInfiniteScale},
                                           {7, {1, 100, 255, 256}, true, kLargest}};
  for (const ModelShape& shape :
       {RaggedShape(6, 2, 16), RaggedShape(5, 1, 48), Compact(RaggedShape(6, 2, 48))}) {
    const auto network = Must(RandomTransformer(shape, {.head_norms = true}, 1, *device_));
    const Outcome alone = Compute(*network, {.slice_tokens = {1}});
    for (const Schedule& schedule : schedules) {
      SCOPED_TRACE(testing::PrintToString(schedule.slice_tokens));
      const Outcome outcome = Compute(*network, schedule);
      EXPECT_TRUE(outcome.kv == alone.kv);
      EXPECT_GE(outcome.logits.size(), 5);
      for (const auto& [place, bits] : outcome.logits) {
        ASSERT_TRUE(bits == alone.logits.at(place)) << testing::PrintToString(place);
      }
    }
  }
}

TEST_P(ExactnessTest, EachTypeOfKvKeepsTheNameUnderWhichItsBlocksAreStored) {
  EXPECT_EQ(device_->kv_format(KvType::k16Bit), "cpu-" + GetParam() + "-f16-v1");
  EXPECT_EQ(device_->kv_format(KvType::k8Bit), "cpu-" + GetParam() + "-i8-v1");
}

INSTANTIATE_FOR_EACH_TARGET(ExactnessTest);

class BackendTest : public testing::Test {
 protected:
  std::unique_ptr<Backend> NewBackend() {
    return Must(device_->NewBackend(*network_, RoomyLimits(2)));
  }

  const ModelShape shape_ = RaggedShape();
  const std::vector<Token> tokens_ = RandomTokens(100, shape_.vocab, 1);
  std::unique_ptr<Device> device_ = NewCpuDevice();
  std::unique_ptr<Network> network_ = Must(RandomTransformer(shape_, {}, 1, *device_));
  std::unique_ptr<HostMemory> host_ = Must(device_->AllocateHost(BlockBytes(shape_)));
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
  EXPECT_TRUE(FailsWith(device_->NewBackend(*network_, RoomyLimits(0)), "0 threads"));
  EXPECT_TRUE(FailsWith(device_->AllocateHost(int64_t{1} << 62), "cannot reserve"));
  const std::vector<TensorView> parts = {{ElementType::kF16, 2, 3, host_->bytes().data()},
                                         {ElementType::kF16, 2, 4, host_->bytes().data()}};
  EXPECT_TRUE(FailsWith(device_->Upload(WeightsKind::kMatrix, parts), "3 and 4 columns"));
  EXPECT_TRUE(FailsWith(device_->Upload(WeightsKind::kGateUp, {parts.data(), 1}), "gate and up"));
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
  limits.blocks = static_cast<int>(kSize / BlockBytes(shape_));
  const auto backend = Must(device_->NewBackend(*network_, limits));
  const auto host = Must(device_->AllocateHost(kSize));
  Must(RunStep(*backend, {SliceOf(tokens_, 0, 100, {0, limits.blocks - 1})}));
  EXPECT_LT(ResidentBytes() - before, 2 * (int64_t{256} << 20) + kSize / 16);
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
