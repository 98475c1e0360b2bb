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
  std::vector<BlockId> pages;        // As AssignPages() numbers them, so the state comes first.
  std::vector<BlockId> spare_state;  // Where the state goes when it next moves.
  int computed = 0;
};

// The exact bits of the logits after some tokens, by sequence and position. Then those of the last
// state and of the whole blocks, by sequence and page.
struct Outcome {
  std::map<std::pair<int, int>, std::string> logits;
  std::map<std::pair<int, int>, std::string> kv;
};

struct Schedule {
  int threads = 1;
  std::vector<int> slice_tokens;  // Each slice's length is drawn from these.
  bool batched = false;  // If set, half of the slices also move their state to other pages.
  uint16_t stale = 0;    // What every page holds at first.
};

constexpr uint16_t kNan = 0xffff;
constexpr uint16_t kInfinity = 0x7c00;
constexpr uint16_t kLargest = 0x7bff;
constexpr uint16_t kInfiniteScale = 0x7f80;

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

  Model ModelOf(const HybridShape& shape) {
    return Must(RandomModel(HybridProgram(shape), 1, *device_));
  }

  // Returns a model whose one layer has a window, and which has no full group.
  Model WindowModel(const ExampleShape& shape, int window_tokens) {
    ExampleShape one_layer = shape;
    one_layer.layers = 1;
    Model model = ModelOf(one_layer);
    KvLayout& kv = model.program.kv;
    kv.window = kv.full;
    kv.window.window_tokens = window_tokens;
    kv.full.layers = 0;
    for (Op& op : model.program.ops) {
      if (auto* rope = std::get_if<op::Rope>(&op)) rope->group = CacheGroup::kWindow;
      if (auto* attention = std::get_if<op::Attention>(&op)) attention->group = CacheGroup::kWindow;
    }
    return model;
  }

  std::unique_ptr<Backend> StaleBackend(const Model& model, int pages, int threads,
                                        uint16_t stale) {
    BackendLimits limits = RoomyLimits(threads);
    limits.blocks = pages;
    auto backend = Must(device_->NewBackend(model, limits));
    const auto host = Must(device_->AllocateHost(BlockBytes(model)));
    for (size_t at = 0; at < host->bytes().size(); at += 2) {
      std::memcpy(&host->bytes()[at], &stale, 2);
    }
    for (BlockId page = 0; page < pages; ++page) {
      EXPECT_TRUE(IsOk(WriteBlock(*backend, host->bytes(), page)));
    }
    return backend;
  }

 private:
  Outcome Compute(const Model& model, const std::vector<int>& lengths, const Schedule& schedule) {
    const CacheShape shape = model.program.kv.shape();
    int pages = 0;
    for (const int length : lengths) pages += PagesOfSequence(shape, length) + shape.state_pages;
    const auto backend = StaleBackend(model, pages, schedule.threads, schedule.stale);
    std::vector<BlockId> free = BlockRange(0, pages);
    std::ranges::shuffle(free, random_);
    const auto take = [&](int count) {
      std::vector<BlockId> taken(free.end() - count, free.end());
      free.resize(free.size() - count);
      return taken;
    };

    std::vector<Sequence> sequences;
    for (const int length : lengths) {
      sequences.push_back({RandomTokens(length, model.program.vocab, length),
                           take(PagesOfSequence(shape, length)), take(shape.state_pages)});
    }
    Outcome outcome;
    while (Advance(*backend, shape, schedule, sequences, outcome)) continue;
    const auto host = Must(device_->AllocateHost(BlockBytes(model)));
    for (int i = 0; i < std::ssize(sequences); ++i) {
      int n = 0;
      const auto read = [&](CacheGroup group) {
        for (int page = 0; page < shape.pages(group); ++page, ++n) {
          EXPECT_TRUE(IsOk(ReadBlock(*backend, sequences[i].pages[n], host->bytes())));
          outcome.kv[{i, n}] = BitsOf(host->bytes().first(model.program.kv.UsedBytes(group, page)));
        }
      };
      read(CacheGroup::kState);
      for (int block = 0; block < sequences[i].computed / kBlockTokens; ++block) {
        read(CacheGroup::kFull);
        read(CacheGroup::kWindow);
      }
    }
    return outcome;
  }

  // Runs one step, unless everything has been computed.
  bool Advance(Backend& backend, const CacheShape& shape, const Schedule& schedule,
               std::vector<Sequence>& sequences, Outcome& outcome) {
    std::vector<Slice> slices;
    std::vector<std::pair<int, int>> drawing;
    for (int i = 0; i < std::ssize(sequences) && (schedule.batched || slices.empty()); ++i) {
      auto& [tokens, pages, spare_state, computed] = sequences[i];
      const int size = static_cast<int>(tokens.size());
      if (computed == size) continue;
      const int length = schedule.slice_tokens[random_() % schedule.slice_tokens.size()];
      const int end = std::min(size, computed + length);
      Slice& slice = slices.emplace_back(SliceOf(tokens, computed, end, {}));
      AssignPages(shape, slice, [&](int n) { return sequences[i].pages[n]; });
      if (schedule.batched && random_() % 2 == 0) {
        slice.state_to = spare_state;
        std::ranges::swap_ranges(spare_state, pages);
      }
      if (schedule.batched && end < size && random_() % 3 == 0) slice.sample.reset();
      if (slice.sample) drawing.emplace_back(i, end);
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

TEST_P(ExactnessTest, WindowsAndStatesAreExactInEveryFamily) {
  for (const HybridFamily family : kHybridFamilies) {
    SCOPED_TRACE(HybridFamilyName(family));
    // The first schedule takes several passes, and the last divides the heads of a state.
    ExpectSameBits(ModelOf(RaggedHybrid(family)), {2, 300, 64, 129},
                   {{2, {2048}, true, kNan},
                    {3, {1, 2, 3, 5, 31, 32, 33}, true, kInfinity},
                    {7, {1, 63, 100}, true, kNan}});
  }
}

TEST_P(ExactnessTest, WindowsOfAnySizeAreExactInBothTypesOfKv) {
  for (const int window : {1, 5, 64, 65, 257}) {
    SCOPED_TRACE(window);
    for (const ExampleShape& shape : {RaggedShape(2, 2, 16), Compact(RaggedShape(5, 1, 48))}) {
      ExpectSameBits(WindowModel(shape, window), {540},
                     {{2, {2048}, true, kNan}, {3, {1, 2, 7, 13, 70}, true, kInfiniteScale}});
    }
  }
}

TEST_P(ExactnessTest, WhatLiesBeforeTheWindowInItsFirstBlockIsNeverRead) {
  for (const ExampleShape& shape : {RaggedShape(), Compact(RaggedShape())}) {
    constexpr int kWindow = 30;
    const Model model = WindowModel(shape, kWindow);
    const std::vector<Token> tokens = RandomTokens(400, shape.vocab, 1);
    for (const int first : {1, 15, 16, 33, 63, 250}) {
      // With one layer, a token's KV does not depend on earlier tokens, so those may be left out.
      const auto logits_from = [&](int begin) {
        const auto backend = StaleBackend(model, BlocksFor(400), 2, kNan);
        Must(RunStep(*backend, {PagedSliceOf(model, tokens, begin, first + kWindow - 1)}));
        Must(
            RunStep(*backend, {PagedSliceOf(model, tokens, first + kWindow - 1, first + kWindow)}));
        return backend->ReadLogits();
      };
      EXPECT_EQ(logits_from(first), logits_from(0)) << first;
    }
  }
}

TEST_P(ExactnessTest, EachTypeOfKvKeepsTheNameUnderWhichItsBlocksAreStored) {
  EXPECT_EQ(device_->kv_format(KvType::k16Bit), "cpu-" + GetParam() + "-f16-v1");
  EXPECT_EQ(device_->kv_format(KvType::k8Bit), "cpu-" + GetParam() + "-i8-v1");
}

INSTANTIATE_FOR_EACH_TARGET(ExactnessTest);

}  // namespace
}  // namespace rekindle
