// Compares logits with those of the transformers library in float32, which
// scripts/goldens/logits.py records.
//
// The tolerance comes from the KV. K and V are stored as F16, which rounds them by up to 2^-11,
// while everything else is F32 and 2^13 times finer. How far that rounding moves the logits depends
// on the model, so the script measures it: `f16_kv_shift` is the largest change when transformers
// itself rounds K and V. Our error is another sample of the same noise, and its largest value may
// be three times that.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "engine/backend.h"

namespace rekindle {

using LogitRows = std::vector<std::vector<float>>;

// Runs `tokens` in slices of at most `budget` that also end at each of `positions`, and returns the
// logits there.
LogitRows Logits(Device& device, const Model& model, const std::vector<Token>& tokens,
                 const std::vector<int>& positions, int budget = 1000);

Model LoadModelIn(const std::filesystem::path& folder, Device& device);

class GoldenLogits {
 public:
  explicit GoldenLogits(const std::string& name);

  LogitRows Run(Device& device, const Model& model, int budget = 1000) const {
    return Logits(device, model, tokens_, positions_, budget);
  }
  LogitRows RunOnReference(const Model& model, int budget) const;

  double LargestDifference(const LogitRows& rows) const;
  // Returns that as a multiple of the tolerance.
  double Error(const LogitRows& rows) const { return LargestDifference(rows) / tolerance_; }

 private:
  std::vector<Token> tokens_;
  std::vector<int> positions_;
  std::vector<Token> ids_;
  LogitRows expected_;
  double tolerance_ = 0;
};

// Makes one mistake in a program.
using Fault = std::function<void(Program&)>;

// Returns the fault that applies `change` to every operation of one type.
template <typename Type>
Fault InEvery(std::function<void(Type&)> change) {
  return [change](Program& program) {
    for (Op& any : program.ops) {
      if (auto* found = std::get_if<Type>(&any)) change(*found);
    }
  };
}

// Returns GoldenLogits::Error() of the model in `folder` on the CPU.
double Error(const std::string& name, const std::filesystem::path& folder,
             const Fault& fault = nullptr);

}  // namespace rekindle
