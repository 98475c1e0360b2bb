#include "engine/program/kv_layout.h"

#include <gtest/gtest.h>

#include <random>

namespace rekindle {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

TEST(KvLayoutTest, APageOfAPlainModelIsItsBlock) {
  const KvLayout kv = {.full = {32, 32, 8, 128}};
  EXPECT_EQ(kv.page_bytes(), 8 * kMebibyte);
  EXPECT_EQ(kv.shape(), CacheShape());
}

// These are the sizes of Qwen3.5-27B and of Gemma-4-31B. Stored caches depend on the results.
TEST(KvLayoutTest, CutsRealModelsWithLittleWaste) {
  const KvLayout qwen = {.full = {16, 24, 4, 256}, .state = {48, 48, 16, 128, 128, 4}};
  EXPECT_EQ(qwen.page_bytes(), 4 * kMebibyte);
  EXPECT_EQ(qwen.state.bytes(), 150 * kMebibyte);
  EXPECT_EQ(qwen.shape(), CacheShape{.state_pages = 38});

  KvLayout gemma = {.full = {10, 32, 4, 512}, .window = {50, 32, 16, 256, KvType::k16Bit, 1024}};
  EXPECT_EQ(gemma.page_bytes(), 5 * kMebibyte);
  EXPECT_EQ(gemma.shape(), (CacheShape{1, 10, 1024, 0}));
  gemma.set_type(KvType::k8Bit);
  EXPECT_EQ(gemma.page_bytes(), 5 * gemma.window.layer_bytes());
  EXPECT_EQ(gemma.shape(), (CacheShape{1, 10, 1024, 0}));
}

TEST(KvLayoutTest, EveryLayerAndPieceHasAPlaceOfItsOwn) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int round = 0; round < 2000; ++round) {
    KvLayout kv = {.full = {up_to(6) - 1, 8, up_to(4), 16 * up_to(8)},
                   .window = {up_to(9), 8, up_to(8), 16 * up_to(8), KvType::k16Bit, 100},
                   .state = {up_to(3) - 1, 4, 2, 16 * up_to(8), 16 * up_to(8), 1 + up_to(7)}};
    kv.set_type(round % 2 == 0 ? KvType::k16Bit : KvType::k8Bit);
    const CacheShape shape = kv.shape();
    ASSERT_LE(shape.full_pages, 1);
    for (const CacheGroup group : kCacheGroups) {
      int64_t used = 0;
      for (int page = 0; page < shape.pages(group); ++page) {
        ASSERT_LE(kv.UsedBytes(group, page), kv.page_bytes());
        used += kv.UsedBytes(group, page);
      }
      if (group == CacheGroup::kState) {
        ASSERT_EQ(used, kv.state.bytes());
        continue;
      }
      ASSERT_EQ(used, kv[group].bytes_per_token() * kBlockTokens);
      for (int layer = 0; layer < kv[group].layers; ++layer) {
        const auto [page, offset] = kv.LayerPlace(group, layer);
        ASSERT_LT(page, shape.pages(group));
        ASSERT_LE(offset + kv[group].layer_bytes(), kv.UsedBytes(group, page));
      }
    }
    ASSERT_GE(kv.state.conv_pieces() * kv.state.piece_channels(), kv.state.conv_channels());
  }
}

}  // namespace
}  // namespace rekindle
