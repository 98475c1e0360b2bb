#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "engine/check/blocking.h"
#include "engine/check/forward_check.h"
#include "engine/cpu/cpu_device.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tools/doctor/product_references.h"
#include "tools/doctor/product_timer.h"

namespace rekindle::doctor {
namespace {

using testing::ElementsAre;

constexpr std::string_view kExpertsHeader = "model,moe_dtype,moe_tp_size,distribution,num_tokens";

StatusOr<std::vector<TimedProduct>> ReadText(const std::string& text) {
  const TempFolder folder;
  WriteFile(folder.path() / "times.csv", text);
  return ReadTimedProducts({folder.path() / "times.csv"});
}

std::vector<std::string> Summaries(const std::vector<TimedProduct>& products) {
  std::vector<std::string> lines;
  for (const TimedProduct& product : products) {
    for (const auto& [tokens, reference] : product.references) {
      lines.push_back(fmt::format("{} {}x{} at {}: {} by {}", product.format, product.shape.outputs,
                                  product.shape.inputs, tokens, reference.milliseconds,
                                  reference.source));
    }
  }
  return lines;
}

TEST(ReadTimedProducts, SetsEachFormatAgainstItsOwnFastestBackendOrElseAgainstBf16) {
  const auto products = ReadText(
      "n,k,m,bf16_a_ms,bf16_b_ms,fp8_block_a_ms,fp8_block_b_ms,fp8_a_ms\n"
      "64,128,8,6,5,3,,2\n"
      "64,128,8,7,7,7,7,7\n");
  EXPECT_THAT(
      Summaries(Must(products)),
      ElementsAre("BF16 64x128 at 8: 5 by bf16_b", "INT8 64x128 at 8: 5 by bf16_b",
                  "INT4 64x128 at 8: 5 by bf16_b", "MXFP4 64x128 at 8: 5 by bf16_b",
                  "block FP8 64x128 at 8: 3 by fp8_block_a", "FP8 64x128 at 8: 2 by fp8_a"));
}

TEST(ReadTimedProducts, TakesBalancedExpertsAtTheirShareOfTheWidth) {
  const auto products =
      Must(ReadText(fmt::format("{},hidden,expert_width,experts,top_k,a_ms,b_ms\n"
                                "gpt-oss-120b,w4a16_mxfp4,4,balanced,64,,,,,,3\n"
                                "gpt-oss-120b,w4a16_mxfp4,4,power_law_1.2,64,,,,,1,1\n"
                                "mine,int4_wo,1,balanced,1,256,96,6,2,4,5\n",
                                kExpertsHeader)));
  EXPECT_THAT(Summaries(products), ElementsAre("MXFP4 736x2880 at 64: 3 by w4a16_mxfp4_b",
                                               "INT4 96x256 at 1: 4 by int4_wo_a"));
  EXPECT_EQ(std::pair(products[0].shape.experts, products[0].shape.chosen_experts),
            std::pair(128, 4));
}

TEST(ReadTimedProducts, NamesWhatIsWrong) {
  const auto experts = [](std::string_view row) {
    return ReadText(fmt::format("{},a_ms\n{}", kExpertsHeader, row));
  };
  EXPECT_TRUE(FailsWith(ReadText("tokens,attention_ms\n1,2"), "is not a header"));
  EXPECT_TRUE(FailsWith(ReadText("n,k,m,bf16_a_ms\n64,0,1,2"), "times.csv:2: k is \"0\""));
  EXPECT_TRUE(FailsWith(ReadText("n,k,m,bf16_a_ms\n64,64,1,-2"), "bf16_a_ms is \"-2\""));
  EXPECT_TRUE(FailsWith(ReadText("n,k,m,fp6_a_ms\n64,64,1,2"), "fp6_a_ms names an unknown format"));
  EXPECT_TRUE(FailsWith(ReadText("n,k,m\n64,64,1"), "has no time"));
  EXPECT_TRUE(FailsWith(experts("other,fp8,1,balanced,1,2"), "model \"other\" are unknown"));
  EXPECT_TRUE(FailsWith(experts("gpt-oss-20b,nvfp4,1,balanced,1,2"), "\"nvfp4\" is unknown"));
  EXPECT_TRUE(FailsWith(ReadTimedProducts({TempFolder().path()}), "no gemm_*.csv or moe_*.csv"));
}

TEST(ReadTimedProducts, FindsEveryFormatInTheTimesOfAnH100) {
  const char* data = std::getenv("REKINDLE_TEST_DATA");
  const auto folder = std::filesystem::path(data == nullptr ? "" : data) / "h100-models";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "REKINDLE_TEST_DATA has no h100-models";
  std::set<std::pair<ProductKind, std::string>> found;
  for (const TimedProduct& product : Must(ReadTimedProducts({folder}))) {
    found.emplace(product.shape.kind, product.format);
    EXPECT_TRUE(product.references.contains(1) && product.references.contains(64)) << product.name;
    EXPECT_GE(product.references.rbegin()->first, 2048) << product.name;
  }
  EXPECT_EQ(found.size(), 2 * InEachFormat({{}}).size());
}

class ProductTimerTest : public testing::Test {
 protected:
  Model Repeated(const ProductShape& shape, int64_t cache_bytes, int rounds) {
    return Must(ProductTimer::Create({*device_, 1, {}}, shape, cache_bytes)).Repeated(rounds);
  }

  const std::unique_ptr<Device> device_ = NewCpuDevice();
};

TEST_F(ProductTimerTest, GivesExpertsAnEvenLoad) {
  Model model = Repeated({ProductKind::kExperts, 64, 32, {}, false, 12, 3}, 0, 1);
  model.program.ops.pop_back();
  constexpr int kTokens = 200;
  Step step = {{}, {SliceOf(0, 0, kTokens, 1, false)}};
  for (int i = 0; i < kTokens; ++i) step.slices[0].tokens[i] = i % model.program.vocab;
  const auto backend = Must(device_->NewBackend(model, LimitsFor({step})));
  Must(RunAndWait(*backend, step));
  const std::vector<float> routing =
      backend->ReadValue(std::get<op::Route>(model.program.ops.back()).out, kTokens);
  for (size_t token = 0; token < kTokens; ++token) {
    const auto first = static_cast<float>(token % 4);
    EXPECT_THAT(std::span(routing).subspan(6 * token, 3), ElementsAre(first, first + 4, first + 8));
  }
}

TEST_F(ProductTimerTest, TakesTurnsAmongCopiesOfAMatrixThatACacheCouldHold) {
  constexpr int64_t kMatrixBytes = int64_t{2} * 64 * 32;
  for (const auto& [cache_bytes, copies] :
       {std::pair(kMatrixBytes / 4, 1), {kMatrixBytes, 3}, {9 * kMatrixBytes, 6}}) {
    const Model model = Repeated({.inputs = 64, .outputs = 32}, cache_bytes, 2);
    std::vector<const DeviceWeight*> used;
    for (const Op& op : model.program.ops) {
      const auto* linear = std::get_if<op::Linear>(&op);
      if (linear != nullptr) used.push_back(model.weights[linear->matrix].get());
    }
    ASSERT_EQ(used.size(), 2 * copies);
    EXPECT_EQ(std::set(used.begin(), used.begin() + copies).size(), copies);
  }
}

}  // namespace
}  // namespace rekindle::doctor
