// Reads the reference files that were recorded from Hugging Face's `tokenizers`.
#pragma once

#include <memory>
#include <string>

#include "core/base/file.h"
#include "frontend/tokenizer/tokenizer.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {

// Returns the golden tokenizer.json of that name. For "smollm2" it is the real model's file.
inline std::string ReadGolden(const std::string& name) {
  if (name == "smollm2") return Must(ReadFile(RealModelFolder() / "tokenizer.json"));
  return Must(ReadFile("tests/frontend/tokenizer/goldens/" + name + ".json"));
}

inline std::unique_ptr<Tokenizer> LoadGolden(const std::string& name) {
  return Must(Tokenizer::FromJson(ReadGolden(name)));
}

}  // namespace rekindle
