#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "tests/engine/models/model_copy.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kShard = "model-00002-of-00002.safetensors";
constexpr const char* kEmbedding = "model.embed_tokens.weight";

// Returns the bytes of each upload.
StatusOr<std::vector<std::string>> Load(const fs::path& folder) {
  RecordingDevice device;
  const Status status = LoadFolder(folder, device).status();
  if (!status.ok()) {
    EXPECT_EQ(device.uploads.size(), 0) << "a bad checkpoint should fail before the slow part";
    return status;
  }
  std::vector<std::string> uploads;
  for (const auto& [weight, data] : device.uploads) {
    uploads.emplace_back(reinterpret_cast<const char*>(data.values.data()), data.values.size());
  }
  return uploads;
}

bool LoadsAs(const fs::path& folder, std::string_view tiny_model) {
  return Must(Load(folder)) == Must(Load(TinyModel(tiny_model)));
}

TEST(CheckpointTest, UploadsEachTensorOnceAndTheLargestFirst) {
  // This model's embedding table also makes its logits, and must still be uploaded only once.
  const std::vector<std::string> uploads = Must(Load(TinyModel("qwen2")));
  EXPECT_EQ(std::set(uploads.begin(), uploads.end()).size(), uploads.size());
  EXPECT_TRUE(std::ranges::is_sorted(uploads, std::greater(), &std::string::size));
}

TEST(CheckpointTest, PartsOfDifferentTypesKeepTheirValues) {
  const ModelCopy model("qwen2");
  TestTensors tensors = ReadTensors(model.path());
  for (const char* kind : {"weight", "bias"}) {
    // A BF16 number is the upper half of the same F32 number.
    TestTensor& tensor = tensors.at(fmt::format("model.layers.1.self_attn.k_proj.{}", kind));
    const std::string narrow = std::exchange(tensor.bytes, "");
    for (size_t at = 0; at < narrow.size(); at += 2) {
      tensor.bytes.append(2, '\0').append(narrow, at, 2);
    }
    tensor.type = "F32";
  }
  WriteTensors(model.path(), tensors);
  EXPECT_TRUE(Must(LoadValues(model.path())) == Must(LoadValues(TinyModel("qwen2"))));
}

TEST(CheckpointTest, FollowsTheLinksOfTheHubCache) {
  const TempFolder snapshot;
  for (const fs::path& file : fs::directory_iterator(fs::absolute(TinyModel("qwen3")))) {
    fs::create_symlink(file, snapshot.path() / file.filename());
  }
  EXPECT_TRUE(LoadsAs(snapshot.path(), "qwen3"));
  fs::remove(snapshot.path() / kShard);
  fs::create_symlink("../blobs/gone", snapshot.path() / kShard);
  EXPECT_TRUE(FailsWith(Load(snapshot.path()), std::string(kShard) + ": No such file"));
}

TEST(CheckpointTest, ATiedTableMayHaveEitherNameOrBoth) {
  const ModelCopy model("qwen2");
  model.CopyTensor(kEmbedding, "lm_head.weight");
  EXPECT_TRUE(LoadsAs(model.path(), "qwen2"));
  model.PatchHeader(R"({"model.embed_tokens.weight": null})");
  EXPECT_TRUE(LoadsAs(model.path(), "qwen2"));
}

TEST(CheckpointTest, RefusesToTieTablesThatDiffer) {
  const ModelCopy model("llama2");
  model.Patch("config.json", R"({"tie_word_embeddings": true})");
  EXPECT_TRUE(FailsWith(Load(model.path()), "lm_head.weight differs from model.embed_tokens"));
}

TEST(CheckpointTest, AnExtraTensorIsRefusedUnlessItCannotMatter) {
  const ModelCopy model("llama2");
  model.CopyTensor("model.norm.weight", "model.layers.0.self_attn.rotary_emb.inv_freq");
  EXPECT_TRUE(LoadsAs(model.path(), "llama2"));
  model.CopyTensor("model.norm.weight", "model.layers.0.mlp.down_proj.bias");
  EXPECT_TRUE(FailsWith(Load(model.path()), "safetensors: model.layers.0.mlp.down_proj.bias has"));
}

TEST(CheckpointTest, NamesWhereWeightsAndConfigDisagree) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"num_hidden_layers": 3})", "lack model.layers.2.input_layernorm.weight"},
      {R"({"num_hidden_layers": 1})", "model.layers.1.input_layernorm.weight has no place"},
      {R"({"tie_word_embeddings": false})", "lack lm_head.weight"},
      {R"({"vocab_size": 16000000})",
       "safetensors: model.embed_tokens.weight has shape [104, 64], but config.json implies "
       "[16000000, 64]"},
  };
  for (const auto& [patch, message] : cases) {
    const ModelCopy model("qwen2");
    model.Patch("config.json", patch);
    EXPECT_TRUE(FailsWith(Load(model.path()), message));
  }
}

TEST(CheckpointTest, NamesWhatIsWrongInAHeader) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"dtype": "F8_E4M3"})", "model.norm.weight has type F8_E4M3"},
      {R"({"dtype": "F32"})", "has 128 bytes, but its shape and type take 256"},
      {R"({"dtype": null})", "model.norm.weight.dtype is missing"},
      {R"({"shape": [8, 8]})", "has shape [8, 8]"},
      {R"({"shape": ["64"]})", "shape must be a list of whole numbers"},
      {R"({"data_offsets": [0, 128]})", "overlap"},
      {R"({"data_offsets": [128, 0]})", "must be a start and an end"},
      {R"({"data_offsets": [-128, 0]})", "must be a start and an end"},
      {R"({"data_offsets": [0, 18446744073709551615]})", "must be a start and an end"},
      {R"({"data_offsets": [9000000, 9000128]})", "truncated"},
      {"7", "model.norm.weight = 7 must be an object"},
  };
  for (const auto& [patch, message] : cases) {
    const ModelCopy model("qwen2");
    model.PatchHeader(fmt::format(R"({{"model.norm.weight": {}}})", patch));
    EXPECT_TRUE(FailsWith(Load(model.path()), message));
    EXPECT_TRUE(FailsWith(Load(model.path()), "/model.safetensors: "));
  }
}

TEST(CheckpointTest, NamesAFileThatIsCutShortAnywhere) {
  const ModelCopy model("qwen3");
  const std::string whole = Must(ReadFile(model / kShard));
  for (const size_t size : std::vector<size_t>{0, 7, 8, 100, whole.size() / 2, whole.size() - 1}) {
    WriteFile(model / kShard, whole.substr(0, size));
    EXPECT_TRUE(
        FailsWith(Load(model.path()), fmt::format("{}: truncated: it has {} ", kShard, size)));
  }
}

TEST(CheckpointTest, SaysWhatStandsInPlaceOfTheWeights) {
  const ModelCopy model("qwen2");
  WriteFile(model / kWeights,
            "version https://git-lfs.github.com/spec/v1\noid sha256:5a\nsize 9\n");
  EXPECT_TRUE(FailsWith(Load(model.path()), "model.safetensors: a Git LFS pointer"));
  for (const std::string& bytes : {std::string("<!doctype html>"), std::string(99, '\0')}) {
    WriteFile(model / kWeights, bytes);
    EXPECT_TRUE(FailsWith(Load(model.path()), "model.safetensors: not a safetensors file"));
  }
  fs::remove(model / kWeights);
  WriteFile(model / "training_args.bin", "PK");
  EXPECT_TRUE(FailsWith(Load(model.path()), "has no model.safetensors or model.safetensors.index"));
  WriteFile(model / "pytorch_model.bin", "PK");
  EXPECT_TRUE(FailsWith(Load(model.path()), "pytorch_model.bin is a PyTorch pickle"));
  fs::create_directory(model / kWeights);
  EXPECT_TRUE(FailsWith(Load(model.path()), "model.safetensors: not a regular file"));
}

TEST(CheckpointTest, NamesWhatIsWrongInAnIndex) {
  const ModelCopy model("qwen3");
  fs::copy(model / kShard, model / "again.safetensors");
  EXPECT_TRUE(LoadsAs(model.path(), "qwen3"));
  model.Patch(kIndex, R"({"weight_map": {"x": "again.safetensors"}})");
  EXPECT_TRUE(FailsWith(Load(model.path()), "is also in"));
  model.Patch(kIndex, R"({"weight_map": {"x": "../other/model.safetensors"}})");
  EXPECT_TRUE(FailsWith(Load(model.path()), "must name a file in the same folder"));
  model.Patch(kIndex, R"({"weight_map": null})");
  EXPECT_TRUE(FailsWith(Load(model.path()), "index.json: weight_map names no files"));
}

}  // namespace
}  // namespace rekindle
