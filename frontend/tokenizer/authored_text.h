#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace rekindle {

// Who wrote a part of a chat's prompt, from the most trusted to the least.
enum class Author : uint8_t {
  kTemplate,   // The chat template, or the server's settings for it.
  kAssistant,  // The text or thinking of an assistant's earlier turn, as the client sent it back.
  kClient,     // Any other string of the request.
};

// A text that records the author of each of its bytes, so that the tokenizer can keep a client's
// text from becoming a control token. Each parameter named `part` is a view into text(). Not
// thread-safe.
class AuthoredText {
 public:
  AuthoredText() = default;
  AuthoredText(std::string_view text, Author author) { Append(text, author); }

  const std::string& text() const { return text_; }

  // Views of text() stay valid while appending keeps it within its capacity.
  void Reserve(size_t size_bytes) { text_.reserve(size_bytes); }
  void Append(std::string_view more, Author author);

  // Calls `visit` for each stretch of `part` that has one author. `visit` may append to this text,
  // within its capacity.
  void ForEachRun(std::string_view part,
                  absl::FunctionRef<void(std::string_view, Author)> visit) const;

  Author LeastTrustedAuthor(std::string_view part) const;

  // Returns the memory that the record of the authors takes.
  size_t overhead_bytes() const { return runs_.size() * sizeof(Run); }

 private:
  struct Run {
    size_t end;  // The run starts where the one before it ends.
    Author author;
  };

  std::string text_;
  std::vector<Run> runs_;  // No run is empty, and neighbouring runs have different authors.
};

}  // namespace rekindle
