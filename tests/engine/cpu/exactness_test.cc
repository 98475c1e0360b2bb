// Checks that no bit of a result depends on how the work was divided.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "engine/check/filtered_model.h"
#include "engine/weights/load_model.h"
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
  // Computes sequences of these lengths one token at a time, and then on each schedule.
  void ExpectSameBits(const Model& model, const std::vector<int>& lengths,
                      const std::vector<Schedule>& schedules) {
    const Outcome alone = Compute(model, lengths, {.slice_tokens = {1}});
    for (const Schedule& schedule : schedules) {
      SCOPED_TRACE(testing::PrintToString(schedule.slice_tokens));
      const Outcome outcome = Compute(model, lengths, schedule);
      EXPECT_TRUE(outcome.kv == alone.kv);
      EXPECT_GE(outcome.logits.size(), lengths.size());
      for (const auto& [place, bits] : outcome.logits) {
        ASSERT_TRUE(bits == alone.logits.at(place)) << testing::PrintToString(place);
      }
    }
  }

  Model ModelOf(const ExampleShape& shape) {
    return Must(RandomModel(ExampleProgram(shape), 1, *device_));
  }

 private:
  Outcome Compute(const Model& model, const std::vector<int>& lengths, const Schedule& schedule) {
    const BackendLimits limits = RoomyLimits(schedule.threads);
    const auto backend = Must(device_->NewBackend(model, limits));
    const auto host = Must(device_->AllocateHost(BlockBytes(model)));
    for (size_t at = 0; at < host->bytes().size(); at += 2) {
      std::memcpy(&host->bytes()[at], &schedule.stale, 2);
    }
    std::vector<BlockId> free = BlockRange(0, limits.blocks);
    std::ranges::shuffle(free, random_);
    for (const BlockId block : free) EXPECT_TRUE(IsOk(WriteBlock(*backend, host->bytes(), block)));

    std::vector<Sequence> sequences;
    for (const int length : lengths) {
      sequences.push_back({RandomTokens(length, model.program.vocab, length),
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
    EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }));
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
  for (ExampleShape shape :
       {RaggedShape(6, 2, 16), RaggedShape(5, 1, 48), Compact(RaggedShape(6, 2, 48))}) {
    shape.head_norms = true;
    ExpectSameBits(ModelOf(shape), {3, 600, 64, 129, 257}, schedules);
  }
}

TEST_P(ExactnessTest, DenseModelsAndExpertsAreExactInEveryEncoding) {
  std::vector<Encoding> encodings = PackedEncodings();
  encodings.emplace_back();
  for (const Encoding& encoding : encodings) {
    for (const bool has_experts : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << FormatName(encoding.format) << ", experts " << has_experts);
      // In one step, these tokens' choices fill more than one wave.
      ExpectSameBits(ModelOf(EncodedShape(encoding, has_experts)), {3, 130, 17, 30},
                     {{2, {2048}, true}, {3, {1, 2, 3, 5, 11, 12, 13}, true}, {9, {1, 70}, true}});
    }
  }
}

TEST_P(ExactnessTest, ExpertsAreExactWhenEveryTokenChoosesTheSameOnes) {
  for (const Encoding& encoding : {Encoding{}, PackedEncodings().front()}) {
    const Model whole = ModelOf(EncodedShape(encoding, true));
    // Without its routers, the model gives every expert a score of zero.
    const Model model = FilterModel(whole, [&](int /*index*/, const Op& op) {
      return whole.program.values[ValuesWritten(op).back()].kind != ValueKind::kScores;
    });
    // With two threads, an expert then has more tokens than a wave has rows. With nine it has not.
    ExpectSameBits(model, {130, 140, 131}, {{2, {2048}, true}, {9, {2048}, true}});
  }
}

TEST_P(ExactnessTest, EachTypeOfKvKeepsTheNameUnderWhichItsBlocksAreStored) {
  EXPECT_EQ(device_->kv_format(KvType::k16Bit), "cpu-" + GetParam() + "-f16-v1");
  EXPECT_EQ(device_->kv_format(KvType::k8Bit), "cpu-" + GetParam() + "-i8-v1");
}

INSTANTIATE_FOR_EACH_TARGET(ExactnessTest);

}  // namespace
}  // namespace rekindle
