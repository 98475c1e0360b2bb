#include "engine/models/model_digest.h"

#include <gtest/gtest.h>

#include <chrono>
#include <fstream>
#include <functional>
#include <random>
#include <set>
#include <string>

#include "core/base/file.h"
#include "core/base/sha256.h"
#include "engine/cpu/cpu_device.h"
#include "engine/weights/load_model.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr char kMiddleShard[] = "model-00002-of-00003.safetensors";

std::string Digest(const fs::path& folder, const fs::path& memos = {}) {
  return Must(ModelDigest(Must(ReadModelConfig(folder)), Must(OpenWeights(folder)), memos));
}

// Changes the file, but keeps its size, its inode and its modification time.
void FlipLastBit(const fs::path& path) {
  const fs::file_time_type modified = fs::last_write_time(path);
  std::string bytes = Must(ReadFile(path));
  bytes.back() ^= 1;
  WriteFile(path, bytes);
  fs::last_write_time(path, modified);
}

fs::path MakeMemo(const fs::path& folder, const fs::path& memos) {
  Digest(folder, memos);
  return fs::directory_iterator(memos)->path();
}

// One start of a server, from the moment that it has opened the model's files.
struct Start {
  explicit Start(const fs::path& folder)
      : config(Must(ReadModelConfig(folder))), weights(Must(OpenWeights(folder))) {}

  Status Load() const {
    const std::unique_ptr<Device> device = NewCpuDevice();
    return LoadModel(config.program, config.quantization, weights, *device).status();
  }
  StatusOr<std::string> Digest(const fs::path& memos = {}) const {
    return ModelDigest(config, weights, memos);
  }

  ModelConfig config;
  StoredWeights weights;
};

TEST(ModelDigestTest, StaysWhatExistingCachesWereStoredUnder) {
  const Start start(TinyModel("llama3"));
  ASSERT_TRUE(IsOk(start.Load()));
  EXPECT_EQ(Must(start.Digest()),
            "0153189019905005299060b595f8783d7ba677b8b793d32fee11fdaa38d764e0");
  EXPECT_EQ(Digest(TinyModel("granitemoehybrid")),
            "bf4af1a47a4794a28b42b4d754dbf612126d807fbc5ef8fbc6f4eb72f1fed848");
  EXPECT_EQ(Digest("tests/engine/weights/data/gptq-experts"),
            "bb72482b6ba5f2d668b8e7f297b28ab0604c59511319815e0042b95c1a691a4a");
}

// The keys of the blocks beyond the first window cover the window instead.
TEST(ModelDigestTest, LeavesOutMistralsWindowAsReleasedCachesDo) {
  const ModelCopy model("mistral");
  model.Patch("config.json", R"({"sliding_window": 512})");
  EXPECT_EQ(Digest(model.path()), Digest(TinyModel("mistral")));
  EXPECT_EQ(Must(ReadModelConfig(TinyModel("mistral"))).identity,
            "2 64 96 3 1 64 104 0x1.4f8b58p-17 false false false false");
}

TEST(ModelDigestTest, CoversEverySettingThatChangesTheResult) {
  const std::vector<std::pair<const char*, const char*>> changes = {
      {"granite", R"({"embedding_multiplier": 1.5})"},
      {"granite", R"({"attention_multiplier": 1.5})"},
      {"granite", R"({"residual_multiplier": 1.5})"},
      {"granite", R"({"logits_scaling": 1.5})"},
      {"granitemoehybrid", R"({"position_embedding_type": "rope"})"},
      {"mixtral", R"({"num_experts_per_tok": 1})"},
      {"qwen3_moe", R"({"norm_topk_prob": true})"},
      {"gpt_oss", R"({"sliding_window": 71})"},
      {"gpt_oss", R"({"swiglu_limit": 2})"},
      {"gemma4_moe", R"({"final_logit_softcapping": 4})"},
      {"nemotron_h_latent", R"({"time_step_limit": [0.6, 2]})"},
      {"yarn", R"({"rope_scaling": {"attention_factor": 1.5}})"}};
  for (const auto& [name, patch] : changes) {
    const ModelCopy model(name);
    model.Patch("config.json", patch);
    EXPECT_NE(Digest(model.path()), Digest(TinyModel(name))) << patch;
  }
  const fs::path folder = TinyModel("llama3");
  const auto packed = [&](QuantizeTo target) {
    const ModelConfig config = Must(ReadModelConfig(folder, {.quantize = target}));
    return Must(ModelDigest(config, Must(OpenWeights(folder)), {}));
  };
  EXPECT_EQ((std::set{Digest(folder), packed(QuantizeTo::kFp8), packed(QuantizeTo::kInt4)}).size(),
            3);
}

TEST(ModelDigestTest, IsOfTheOpenedFilesWhateverTakesTheirPlace) {
  using Swap = std::function<void(const fs::path& link, const fs::path& other)>;
  const std::vector<Swap> swaps = {
      [](const auto& link, const auto& other) {
        fs::rename(other / kMiddleShard, link / kMiddleShard);
      },
      [](const auto& link, const auto& other) {
        fs::remove(link);
        fs::create_symlink(other, link);
      },
      [](const auto& link, const auto& other) {
        const fs::path folder = fs::canonical(link);
        fs::remove_all(folder);
        fs::copy(other, folder);
      },
  };
  for (const Swap& swap : swaps) {
    const ModelCopy model("llama3"), other("llama3");
    FlipLastBit(other / kMiddleShard);
    other.Patch("config.json", R"({"rope_theta": 7})");
    const TempFolder home;
    const fs::path link = home.path() / "current", memos = home.path() / "memos";
    fs::create_symlink(model.path(), link);

    const Start start(link);
    EXPECT_TRUE(IsOk(start.weights.files[1]->CheckNotReplaced()));
    swap(link, other.path());
    EXPECT_TRUE(absl::IsAborted(start.weights.files[1]->CheckNotReplaced()));
    ASSERT_TRUE(IsOk(start.Load()));
    EXPECT_EQ(Must(start.Digest(memos)), Digest(TinyModel("llama3")));

    // The memo that the first start left under the same path does not mislead the next start.
    const Start next(link);
    ASSERT_TRUE(IsOk(next.Load()));
    EXPECT_EQ(Must(next.Digest(memos)), Digest(link));
    EXPECT_NE(Digest(link), Digest(TinyModel("llama3")));
  }
}

TEST(ModelDigestTest, AWriteAfterLoadingFailsTheDigestAndTheNextDevice) {
  const ModelCopy model("llama3");
  const Start start(model.path());
  ASSERT_TRUE(IsOk(start.Load()));
  FlipLastBit(model / kMiddleShard);
  EXPECT_TRUE(
      FailsWith(start.Digest(), std::string(kMiddleShard) + " changed while it was being loaded"));
  EXPECT_TRUE(absl::IsAborted(start.Load()));
}

TEST(ModelDigestTest, TheEmbeddingsForPrefetchingMustBeTheOnesLoaded) {
  const ModelCopy model("qwen2");
  const Start start(model.path());
  ASSERT_TRUE(IsOk(ReadEmbeddings(start.config.program, start.config.quantization, start.weights,
                                  [](auto /*row*/) {})));
  const fs::path path = model / "model.safetensors";
  std::string bytes = Must(ReadFile(path));
  bytes[start.weights.tensors.at("model.embed_tokens.weight").offset] ^= 1;
  WriteFile(path, bytes);
  EXPECT_TRUE(absl::IsAborted(start.Load()));
}

// The second start took the file's attributes before the write, so they match the memo, as they do
// on a file system that keeps no times.
TEST(ModelDigestTest, AMemoDoesNotVouchForOtherBytesWithTheSameAttributes) {
  const ModelCopy model("qwen2");
  const TempFolder memos;
  const Start first(model.path()), second(model.path());
  ASSERT_TRUE(IsOk(first.Load()));
  const std::string before = Must(first.Digest(memos.path()));
  FlipLastBit(model / "model.safetensors");
  ASSERT_TRUE(IsOk(second.Load()));
  EXPECT_EQ(Must(second.Digest(memos.path())), Digest(model.path()));
  EXPECT_NE(Digest(model.path()), before);
}

TEST(ModelFileTest, HashingFailsExactlyIfAByteThatWasReadHasChanged) {
  const TempFolder folder;
  const fs::path path = folder.path() / "weights";
  constexpr int64_t kSize = (3 << 20) + 5;
  std::string bytes(kSize, 'w');
  WriteFile(path, bytes);
  int failures = 0;
  constexpr int kSeeds = 40;
  for (int seed = 0; seed < kSeeds; ++seed) {
    std::mt19937 random(seed);
    // Half of the places are at the edges of the pieces in which the file is hashed.
    const auto place = [&]() -> int64_t {
      return random() % 2 ? random() % kSize : ((1 + random() % 3) << 20) + random() % 3 - 1;
    };
    const auto file = Must(ModelFile::Open(path));
    const int64_t changed = place();
    bool was_read = false;
    for (int i = 0; i < 3; ++i) {
      const auto [begin, end] = std::minmax({place(), place()});
      std::vector<std::byte> read(end - begin);
      ASSERT_TRUE(IsOk(file->Read(begin, read)));
      was_read |= begin <= changed && changed < end;
    }
    std::fstream(path, std::ios::in | std::ios::out).seekp(changed).put(++bytes[changed]);
    const StatusOr<std::string> hash = file->HashContent();
    ASSERT_EQ(absl::IsAborted(hash.status()), was_read) << seed;
    failures += was_read;
    if (was_read) continue;
    EXPECT_EQ(Must(hash), Sha256().Add(std::as_bytes(std::span(bytes))).FinishHex()) << seed;
  }
  EXPECT_TRUE(failures > 0 && failures < kSeeds);
}

TEST(ModelDigestTest, IgnoresThePlaceAndWhatDoesNotChangeTheResult) {
  const ModelCopy model("llama3");
  model.Patch("config.json", R"({"_name_or_path": "elsewhere", "use_cache": false})");
  model.Patch("generation_config.json", R"({"temperature": 0.1})");
  EXPECT_EQ(Digest(model.path()), Digest(TinyModel("llama3")));
  EXPECT_EQ(Digest(model.path()).size(), 64);
}

TEST(ModelDigestTest, FollowsEverySettingAndEveryShard) {
  const ModelCopy model("llama3");
  std::set<std::string> digests = {Digest(model.path())};
  for (const char* patch : {R"({"rope_theta": 500001})", R"({"rope_scaling": {"factor": 32}})",
                            R"({"rms_norm_eps": 1e-6})", R"({"tie_word_embeddings": false})",
                            R"({"num_key_value_heads": 2})", R"({"attention_bias": true})"}) {
    model.Patch("config.json", patch);
    EXPECT_TRUE(digests.insert(Digest(model.path())).second) << patch;
  }
  for (const fs::path& file : fs::directory_iterator(model.path())) {
    if (file.extension() != ".safetensors") continue;
    FlipLastBit(file);
    EXPECT_TRUE(digests.insert(Digest(model.path())).second) << file;
  }
}

TEST(ModelDigestTest, UsesAMemoUntilTheFileChanges) {
  const ModelCopy model("qwen2");
  const TempFolder memos;
  const fs::path memo = MakeMemo(model.path(), memos.path());
  // Hashing again would write the memo again.
  const auto long_ago = fs::last_write_time(memo) - std::chrono::hours(1);
  fs::last_write_time(memo, long_ago);
  const std::string before = Digest(model.path(), memos.path());
  EXPECT_EQ(before, Digest(model.path()));
  EXPECT_TRUE(fs::last_write_time(memo) == long_ago);

  FlipLastBit(model / "model.safetensors");
  fs::last_write_time(model / "model.safetensors", long_ago);
  EXPECT_NE(Digest(model.path(), memos.path()), before);
}

TEST(ModelDigestTest, ABadMemoCostsOnlyTime) {
  const fs::path model = TinyModel("qwen2");
  const TempFolder memos;
  const fs::path memo = MakeMemo(model, memos.path());
  const std::string whole = Must(ReadFile(memo));
  for (const std::string& bad : {std::string(), whole.substr(0, 70), "x" + whole.substr(1)}) {
    WriteFile(memo, bad);
    EXPECT_EQ(Digest(model, memos.path()), Digest(model));
    EXPECT_EQ(Must(ReadFile(memo)), whole);
  }
  EXPECT_EQ(Digest(model, memo / "cannot-be-made"), Digest(model));
}

}  // namespace
}  // namespace rekindle
