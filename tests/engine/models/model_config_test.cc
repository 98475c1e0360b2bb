#include "engine/models/model_config.h"

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "core/base/file.h"
#include "engine/program/costs.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

StatusOr<ModelConfig> ReadPatched(std::string_view name, std::string_view patch) {
  const ModelCopy model(name);
  model.Patch("config.json", patch);
  return ReadModelConfig(model.path());
}

TEST(ModelConfigTest, ReadsTheRealModel) {
  const ModelConfig config = Must(ReadModelConfig(RealModelFolder()));
  EXPECT_EQ(config.program.kv.full.bytes_per_token(), 30 * 3 * 64 * 4);
  EXPECT_EQ(CostsOf(config.program).parameters, 134515008);
  EXPECT_EQ(config.max_context_tokens, 8192);
  EXPECT_EQ(config.uncapped_context_tokens, std::nullopt);
  EXPECT_EQ(config.end_tokens, std::vector{2});
  EXPECT_EQ(config.sampling_defaults.temperature, 1);
}

TEST(ModelConfigTest, RopeReadsAlikeInTheKeysOfTransformers4And5) {
  const ModelConfig new_style = Must(ReadPatched("llama3", R"({
      "rope_theta": null, "rope_scaling": null, "torch_dtype": null, "dtype": "bfloat16",
      "rope_parameters": {"rope_type": "llama3", "rope_theta": 500000, "factor": 8,
          "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}})"));
  EXPECT_EQ(new_style.program.rope_frequencies,
            Must(ReadModelConfig(TinyModel("llama3"))).program.rope_frequencies);
}

TEST(ModelConfigTest, AWindowInEveryLayerIsCachedAsOneAndInSomeLayersCapsTheContext) {
  // Returns the window group's size, the context, and the context without its cap.
  const auto read = [](std::string_view name, std::string_view patch) {
    const ModelConfig config = Must(ReadPatched(name, patch));
    const CacheShape shape = config.program.kv.shape();
    EXPECT_EQ(shape.full_pages + shape.window_pages, 1) << patch;
    return std::tuple(shape.window_tokens, config.max_context_tokens,
                      config.uncapped_context_tokens.value_or(0));
  };
  EXPECT_EQ(read("mistral", "{}"), std::tuple(256, 512, 0));
  EXPECT_EQ(read("mistral", R"({"sliding_window": 512})"), std::tuple(0, 512, 0));
  EXPECT_EQ(read("mistral", R"({"sliding_window": null, "max_position_embeddings": 9000})"),
            std::tuple(4096, 9000, 0));
  EXPECT_EQ(read("mistral", R"({"layer_types": ["full_attention", "sliding_attention"]})"),
            std::tuple(0, 256, 512));
  EXPECT_EQ(read("mixtral", R"({"sliding_window": 99})"), std::tuple(99, 512, 0));
  EXPECT_EQ(read("qwen2", R"({"sliding_window": 99, "layer_types": null,
                              "max_window_layers": 0})"),
            std::tuple(0, 512, 0));
  EXPECT_EQ(read("qwen2", R"({"sliding_window": 99, "use_sliding_window": true})"),
            std::tuple(0, 512, 0));
  EXPECT_EQ(read("qwen2", R"({"sliding_window": 99, "use_sliding_window": true,
                              "layer_types": null, "max_window_layers": 1})"),
            std::tuple(0, 99, 512));
  EXPECT_EQ(read("qwen2", R"({"sliding_window": 99, "use_sliding_window": true,
                              "layer_types": null, "max_window_layers": 0})"),
            std::tuple(99, 512, 0));
  EXPECT_EQ(read("qwen3", R"({"sliding_window": 99, "use_sliding_window": true,
                              "layer_types": ["full_attention", "sliding_attention"]})"),
            std::tuple(0, 99, 512));
}

TEST(ModelConfigTest, AWindowWrittenAsNullIsNoWindow) {
  const ModelCopy model("mistral");
  model.Patch("config.json", R"({"max_position_embeddings": 32768})");
  model.Replace("config.json", R"("sliding_window":256)", R"("sliding_window":null)");
  const ModelConfig config = Must(ReadModelConfig(model.path()));
  EXPECT_EQ(config.max_context_tokens, 32768);
  EXPECT_TRUE(config.program.kv.shape().is_plain());
}

TEST(ModelConfigTest, ReadsTheGenerationConfigIfThereIsOne) {
  const ModelCopy model("qwen2");
  model.Patch("generation_config.json", R"({"eos_token_id": [9, 5, 9, -1, 104], "top_k": 20,
      "temperature": 0.5, "top_p": 0.75, "min_p": 0.25, "repetition_penalty": 1.5})");
  const ModelConfig config = Must(ReadModelConfig(model.path()));
  EXPECT_EQ(config.end_tokens, (std::vector{2, 5, 9}));
  const SamplingParams& p = config.sampling_defaults;
  EXPECT_EQ(std::tuple(p.top_k, p.temperature, p.top_p, p.min_p, p.repetition_penalty),
            std::tuple(20, 0.5F, 0.75F, 0.25F, 1.5F));

  model.Patch("generation_config.json", R"({"top_p": 7})");
  EXPECT_TRUE(FailsWith(ReadModelConfig(model.path()), "generation_config.json: top_p = 7 must"));
  std::filesystem::remove(model / "generation_config.json");
  EXPECT_EQ(Must(ReadModelConfig(model.path())).end_tokens, std::vector{2});
}

TEST(ModelConfigTest, RefusesDecodingThatWeLackUnlessItIsNeutral) {
  const auto read = [](std::string_view patch) {
    const ModelCopy model("llama2");
    model.Patch("generation_config.json", patch);
    return ReadModelConfig(model.path()).status();
  };
  EXPECT_EQ(read(R"({"num_beams": 1, "typical_p": 1.0, "min_length": 0, "suppress_tokens": []})"),
            OkStatus());
  EXPECT_TRUE(FailsWith(read(R"({"num_beams": 4})"), "generation_config.json: num_beams = 4 is"));
  EXPECT_TRUE(FailsWith(read(R"({"no_repeat_ngram_size": 3})"), "no_repeat_ngram_size = 3 is"));
  EXPECT_TRUE(FailsWith(read(R"({"bad_words_ids": [[7]]})"), "bad_words_ids is not supported"));
  EXPECT_TRUE(FailsWith(read(R"({"forced_eos_token_id": 0})"), "forced_eos_token_id = 0 is"));
}

TEST(ModelConfigTest, RefusesByName) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"model_type": "gemma2"})", R"(model_type = "gemma2" is not supported)"},
      {R"({"model_type": null})", "model_type is missing"},
      {R"({"architectures": ["LlamaForSequenceClassification"]})", "ForSequenceClassification"},
      {R"({"quantization_config": {"quant_method": "aqlm"}})", R"(quant_method = "aqlm" is not)"},
      {R"({"quantization": {"bits": 4}})", "quantization is not"},
      {R"({"hidden_act": "gelu"})", R"(hidden_act = "gelu" is not)"},
      {R"({"mlp_bias": true})", "mlp_bias = true is not"},
      {R"({"rope_interleaved": true})", "rope_interleaved = true is not"},
      {R"({"is_causal": false})", "is_causal = false is not"},
      {R"({"dual_chunk_attention_config": {"chunk_size": 9}})", "dual_chunk_attention_config"},
      {R"({"layer_types": ["linear_attention"]})", "linear_attention is neither"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor = 0.5 is not"},
      {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "rope_parameters.partial_rotary"},
      {R"({"rope_scaling": {"type": "longrope"}})", R"(rope_scaling.type = "longrope")"},
      {R"({"rope_scaling": {"type": "linear", "factor": 0.5}})", "rope_scaling.factor = 0.5 must"},
      {R"({"rope_scaling": {"type": "linear", "factor": 2, "mscale": 1}})", "mscale = 1 is not"},
      {R"({"rope_scaling": {"type": "yarn", "factor": 2, "beta_slow": 40}})", "beta_fast"},
      {R"({"rope_scaling": {"type": "yarn", "factor": 2, "attn_factor": 2}})", "attn_factor = 2"},
      {R"({"num_hidden_layers": 4096, "hidden_size": 16777216, "intermediate_size": 16777216,
           "head_dim": 64})",
       "parameters, but the limit is"},
      {R"({"rope_scaling": {"factor": 2}})", "rope_scaling.factor = 2 is not"},
      {R"({"rope_parameters": {"rope_type": "yarn"}})", "rope_parameters.factor is missing"},
      {R"({"rope_parameters": {"full_attention": {}}})", "rope_parameters.full_attention is not"},
      {R"({"rope_scaling": {"rope_type": "llama3"}})", "rope_scaling.factor is missing"},
      {R"({"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 4,
                            "high_freq_factor": 4}})",
       "high_freq_factor = 4 must be above"},
      {R"({"rope_scaling": "yarn"})", R"(rope_scaling = "yarn" must be an object)"},
      {R"({"head_dim": 40})", "head_dim = 40 is not"},
      {R"({"num_attention_heads": 5})", "heads of size 25"},
      {R"({"num_key_value_heads": 3})", "num_key_value_heads = 3 must divide"},
      {R"({"num_attention_heads": 0})", "num_attention_heads = 0 must be"},
      {R"({"num_hidden_layers": 1e12})", "num_hidden_layers"},
      {R"({"hidden_size": "128"})", R"(hidden_size = "128" must be a whole number)"},
      {R"({"hidden_size": 128.5})", "hidden_size = 128.5 must be a whole number"},
      {R"({"vocab_size": null})", "vocab_size is missing"},
      {R"({"tie_word_embeddings": "no"})", "must be true or false"},
      {R"({"eos_token_id": [2, "</s>"]})", "eos_token_id must be a list of whole numbers"},
  };
  for (const auto& [patch, message] : cases) {
    const StatusOr<ModelConfig> config = ReadPatched("llama2", patch);
    EXPECT_TRUE(FailsWith(config, message));
    EXPECT_TRUE(FailsWith(config, "/config.json: "));
  }
}

TEST(ModelConfigTest, RefusesExpertsAndLayersByName) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"mixtral", R"({"num_local_experts": null})", "num_local_experts is missing"},
      {"mixtral", R"({"num_local_experts": 5000})", "num_local_experts = 5000 must"},
      {"mixtral", R"({"num_local_experts": 2, "num_experts_per_tok": 3})", "per_tok = 3 must"},
      {"granitemoe", R"({"num_experts_per_tok": 0})", "num_experts_per_tok = 0 must"},
      {"qwen3_moe", R"({"moe_intermediate_size": null})", "moe_intermediate_size is missing"},
      {"qwen3_moe", R"({"decoder_sparse_step": 0})", "decoder_sparse_step = 0 must"},
      {"granite", R"({"logits_scaling": 0})", "logits_scaling = 0 must"},
      {"granitemoehybrid", R"({"layer_types": ["mamba", "attention"]})", "and not Mamba"},
      {"granitemoehybrid", R"({"layer_types": null})", "layer_types is missing"},
      {"granitemoehybrid", R"({"layer_types": ["attention"]})", "layer_types must list"},
  };
  for (const auto& [name, patch, message] : cases) {
    EXPECT_TRUE(FailsWith(ReadPatched(name, patch), message)) << patch;
  }
}

TEST(ModelConfigTest, ARopeScalingSetsTheContext) {
  const auto context = [](const std::string& scaling) {
    const std::string patch = R"({"max_position_embeddings": 40960, "rope_scaling": )" + scaling;
    return Must(ReadPatched("llama2", patch + "}")).max_context_tokens;
  };
  EXPECT_EQ(context(R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 32768})"),
            131072);
  EXPECT_EQ(context(R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 4096})"),
            40960);
  EXPECT_EQ(context(R"({"type": "linear", "factor": 2})"), 81920);
  EXPECT_EQ(context(R"({"type": "dynamic", "factor": 2})"), 40960);
}

TEST(ModelConfigTest, ReadsAConfigFileWithItsCompanionsOnlyUnderItsUsualName) {
  const ModelCopy model("qwen2");
  model.Patch("generation_config.json", R"({"top_k": 20})");
  std::filesystem::copy_file(model / "config.json", model / "other.json");
  EXPECT_EQ(Must(ReadModelConfig(model / "config.json")).sampling_defaults.top_k, 20);
  EXPECT_EQ(Must(ReadModelConfig(model / "other.json")).sampling_defaults.top_k, 0);
}

TEST(ModelConfigTest, ReadsAFileSavedOnWindows) {
  const ModelCopy model("qwen3");
  const std::string text = Must(ReadFile(model / "config.json"));
  WriteFile(model / "config.json", "\xEF\xBB\xBF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}));
  EXPECT_EQ(Must(ReadModelConfig(model.path())).program.kv.full.head_size, 128);
}

TEST(ModelConfigTest, SaysWhatIsWrongWithTheFolder) {
  const TempFolder temp;
  const std::filesystem::path& folder = temp.path();
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder / "typo"), "typo: No such file"));
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "has no config.json"));
  WriteFile(folder / "q4.gguf", "GGUF");
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "q4.gguf is a GGUF file"));
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder / "q4.gguf"), "q4.gguf is a GGUF file"));
  WriteFile(folder / "config.json", "{\n\"model_type\": \"llama\",\n}");
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "config.json: not valid JSON"));
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "line 3"));
  WriteFile(folder / "config.json", "[]");
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "config.json: not a JSON object"));
  WriteFile(folder / "config.json", "{\"model_type\": \"\xFF\"}");
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "ill-formed UTF-8"));
  WriteFile(folder / "config.json", std::string("\xFF\xFE{\0}\0", 6));
  EXPECT_TRUE(FailsWith(ReadModelConfig(folder), "as UTF-16 does; save it as UTF-8"));
}

}  // namespace
}  // namespace rekindle
