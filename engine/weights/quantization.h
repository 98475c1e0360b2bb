// How a model's weights are quantised, as far as its config files and the flags say.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "engine/program/program.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

// What --quantization packs a 16-bit checkpoint into as it loads.
enum class QuantizeTo { kFp8, kInt4 };

// A checkpoint's format, and the rules that say which of its modules have it.
class CheckpointFormat;

struct Quantization {
  std::shared_ptr<const CheckpointFormat> checkpoint{};  // It is null if nothing is quantised.
  std::optional<QuantizeTo> on_load{};                   // It is set only without `checkpoint`.
};

// Reads the quantisation that `config` declares, or else that of hf_quant_config.json and its like
// in `folder`. A format or a setting that is not implemented is refused by name.
StatusOr<Quantization> ReadQuantization(const JsonFields& config,
                                        const std::filesystem::path& folder,
                                        std::optional<QuantizeTo> on_load);

// Gives each of the program's weights the encoding that it will have once it is loaded. It fails,
// naming the tensor, if a group does not divide a matrix.
Status AssignEncodings(const Quantization& quantization, Program& program);

// Returns a name for people, such as "AWQ", "INT4, packed on load" or "none".
std::string QuantizationName(const Quantization& quantization);

// Returns a text for the model's digest, which covers every setting that changes the values that
// the same tensors give. It is empty if nothing is quantised.
std::string QuantizationIdentity(const Quantization& quantization);

}  // namespace rekindle
