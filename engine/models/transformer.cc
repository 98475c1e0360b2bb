#include "engine/models/transformer.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/tensor_elements.h"
#include "engine/weights/tensor_source.h"

namespace rekindle {
namespace {

// The tensors that become one `Weights`.
struct Upload {
  std::unique_ptr<Weights>* destination = nullptr;
  WeightsKind kind = WeightsKind::kVector;
  std::vector<TensorSpec> parts;
};

// Biases and head scales are null where the model has none.
struct Layer {
  std::unique_ptr<Weights> attention_scale;
  std::unique_ptr<Weights> qkv;
  std::unique_ptr<Weights> qkv_bias;
  std::unique_ptr<Weights> query_scale;
  std::unique_ptr<Weights> key_scale;
  std::unique_ptr<Weights> output;
  std::unique_ptr<Weights> output_bias;
  std::unique_ptr<Weights> mlp_scale;
  std::unique_ptr<Weights> gate_up;
  std::unique_ptr<Weights> down;
};

class Transformer final : public Network {
 public:
  explicit Transformer(const ModelShape& shape) : shape_(shape), layers_(shape.layers) {}

  const ModelShape& shape() const override { return shape_; }

  void Forward(Kernels& kernels) const override {
    using enum Activation;
    kernels.Embed(*embedding_);
    kernels.Norm(*layers_.front().attention_scale);
    for (int index = 0; index < shape_.layers; ++index) {
      const Layer& layer = layers_[index];
      const bool is_last = index + 1 == shape_.layers;
      kernels.MatMul(kNormed, *layer.qkv, layer.qkv_bias.get(), kQkv);
      kernels.RotateAndStoreKv(index, layer.query_scale.get(), layer.key_scale.get());
      kernels.Attend(index);
      if (is_last) kernels.KeepSampledRows();
      kernels.MatMul(kAttended, *layer.output, layer.output_bias.get(), kProjected);
      kernels.AddAndNorm(*layer.mlp_scale);
      kernels.SwiGlu(*layer.gate_up);
      kernels.MatMul(kGated, *layer.down, nullptr, kProjected);
      kernels.AddAndNorm(is_last ? *final_scale_ : *layers_[index + 1].attention_scale);
    }
    kernels.MatMul(kNormed, logits_ ? *logits_ : *embedding_, nullptr, kLogits);
  }

  // Lists the weights that must be uploaded into this object before Forward() is called.
  std::vector<Upload> Uploads(const ModelFeatures& features) {
    const std::vector<int64_t> table = {shape_.vocab, shape_.hidden};
    std::vector<Upload> uploads;
    uploads.push_back({&embedding_, WeightsKind::kMatrix, {{kEmbeddingTensor, table}}});
    for (int index = 0; index < shape_.layers; ++index) AddLayerUploads(index, features, uploads);
    uploads.push_back({&final_scale_, WeightsKind::kVector, {{"model.norm.weight", {table[1]}}}});
    if (!features.tied_embeddings) {
      uploads.push_back({&logits_, WeightsKind::kMatrix, {{kLogitsTensor, table}}});
    }
    return uploads;
  }

 private:
  void AddLayerUploads(int index, const ModelFeatures& features, std::vector<Upload>& uploads) {
    using enum WeightsKind;
    const auto add = [&](std::unique_ptr<Weights>& destination, WeightsKind kind,
                         std::vector<TensorSpec> parts) {
      for (TensorSpec& part : parts)
        part.name = fmt::format("model.layers.{}.{}", index, part.name);
      uploads.push_back({&destination, kind, std::move(parts)});
    };
    const int64_t hidden = shape_.hidden;
    const int64_t inner = shape_.intermediate;
    const int64_t head = shape_.head_size;
    const int64_t queries = shape_.heads * head;
    const int64_t keys = shape_.kv_heads * head;
    Layer& layer = layers_[index];

    add(layer.attention_scale, kVector, {{"input_layernorm.weight", {hidden}}});
    add(layer.qkv, kMatrix,
        {{"self_attn.q_proj.weight", {queries, hidden}},
         {"self_attn.k_proj.weight", {keys, hidden}},
         {"self_attn.v_proj.weight", {keys, hidden}}});
    if (features.qkv_bias) {
      add(layer.qkv_bias, kVector,
          {{"self_attn.q_proj.bias", {queries}},
           {"self_attn.k_proj.bias", {keys}},
           {"self_attn.v_proj.bias", {keys}}});
    }
    if (features.head_norms) {
      add(layer.query_scale, kVector, {{"self_attn.q_norm.weight", {head}}});
      add(layer.key_scale, kVector, {{"self_attn.k_norm.weight", {head}}});
    }
    add(layer.output, kMatrix, {{"self_attn.o_proj.weight", {hidden, queries}}});
    if (features.output_bias)
      add(layer.output_bias, kVector, {{"self_attn.o_proj.bias", {hidden}}});
    add(layer.mlp_scale, kVector, {{"post_attention_layernorm.weight", {hidden}}});
    add(layer.gate_up, kGateUp,
        {{"mlp.gate_proj.weight", {inner, hidden}}, {"mlp.up_proj.weight", {inner, hidden}}});
    add(layer.down, kMatrix, {{"mlp.down_proj.weight", {hidden, inner}}});
  }

  ModelShape shape_;
  std::unique_ptr<Weights> embedding_;
  std::vector<Layer> layers_;
  std::unique_ptr<Weights> final_scale_;
  std::unique_ptr<Weights> logits_;  // This is null if the embedding table makes the logits.
};

// Uploads the largest weights first. An upload's tensors are held twice while it lasts, and in this
// order the spare copy fits into the memory of the weights that are still to come.
Status UploadAll(std::vector<Upload> uploads, const TensorSource& source, Device& device) {
  const auto size_of_part = [&](const TensorSpec& part) {
    return static_cast<size_t>(part.elements() * ElementBytes(source.TypeOf(part)));
  };
  const auto size_of = [&](const Upload& upload) {
    size_t size = 0;
    for (const TensorSpec& part : upload.parts) size += size_of_part(part);
    return size;
  };
  std::ranges::stable_sort(uploads, std::greater(), size_of);

  std::vector<std::byte> staging;
  for (const Upload& upload : uploads) {
    if (staging.size() != size_of(upload)) {
      // This frees the old buffer before the new one is allocated.
      staging = std::vector<std::byte>();
      staging.resize(size_of(upload));
    }
    std::span<std::byte> free = staging;
    std::vector<TensorView> views;
    for (const TensorSpec& part : upload.parts) {
      RETURN_IF_ERROR(source.Read(part, free.first(size_of_part(part))));
      views.push_back({source.TypeOf(part), part.rows(), part.columns(), free.data()});
      free = free.subspan(size_of_part(part));
    }
    StatusOr<std::unique_ptr<Weights>> weights = device.Upload(upload.kind, views);
    if (!weights.ok()) return WithContext(weights.status(), upload.parts.front().name);
    *upload.destination = *std::move(weights);
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<TensorSource>> OpenFor(const StoredWeights& weights,
                                                std::span<const Upload> uploads) {
  std::vector<TensorSpec> needed;
  for (const Upload& upload : uploads) {
    needed.insert(needed.end(), upload.parts.begin(), upload.parts.end());
  }
  return OpenCheckpoint(weights, needed);
}

}  // namespace

StatusOr<std::unique_ptr<Network>> LoadTransformer(const StoredWeights& weights,
                                                   const ModelConfig& config, Device& device) {
  auto transformer = std::make_unique<Transformer>(config.shape);
  std::vector<Upload> uploads = transformer->Uploads(config.features);
  ASSIGN_OR_RETURN(const std::unique_ptr<TensorSource> source, OpenFor(weights, uploads));
  RETURN_IF_ERROR(UploadAll(std::move(uploads), *source, device));
  return transformer;
}

StatusOr<std::unique_ptr<Network>> LoadTransformer(const std::filesystem::path& folder,
                                                   const ModelConfig& config, Device& device) {
  ASSIGN_OR_RETURN(const StoredWeights weights, OpenWeights(folder));
  return LoadTransformer(weights, config, device);
}

Status ReadEmbeddings(const StoredWeights& weights, const ModelConfig& config,
                      absl::FunctionRef<void(std::span<const float>)> visit) {
  Transformer transformer(config.shape);
  ASSIGN_OR_RETURN(const std::unique_ptr<TensorSource> source,
                   OpenFor(weights, transformer.Uploads(config.features)));
  const TensorSpec table = {kEmbeddingTensor, {config.shape.vocab, config.shape.hidden}};
  const ElementType type = source->TypeOf(table);
  std::vector<std::byte> bytes(table.elements() * ElementBytes(type));
  RETURN_IF_ERROR(source->Read(table, bytes));
  std::vector<float> row(table.columns());
  for (int64_t index = 0; index < table.elements();) {
    for (float& value : row) value = ReadFloat(type, bytes.data(), index++);
    visit(row);
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<Network>> RandomTransformer(const ModelShape& shape,
                                                     const ModelFeatures& features, uint64_t seed,
                                                     Device& device) {
  auto transformer = std::make_unique<Transformer>(shape);
  RETURN_IF_ERROR(UploadAll(transformer->Uploads(features), *RandomTensors(seed), device));
  return transformer;
}

}  // namespace rekindle
