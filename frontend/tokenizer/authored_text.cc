#include "frontend/tokenizer/authored_text.h"

#include <algorithm>

namespace rekindle {

void AuthoredText::Append(std::string_view more, Author author) {
  if (more.empty()) return;
  text_ += more;
  if (runs_.empty() || runs_.back().author != author) runs_.push_back({0, author});
  runs_.back().end = text_.size();
}

void AuthoredText::ForEachRun(std::string_view part,
                              absl::FunctionRef<void(std::string_view, Author)> visit) const {
  if (part.empty()) return;
  size_t offset = part.data() - text_.data();
  size_t index = std::ranges::upper_bound(runs_, offset, {}, &Run::end) - runs_.begin();
  for (; !part.empty(); ++index) {
    const std::string_view run = part.substr(0, runs_[index].end - offset);
    visit(run, runs_[index].author);
    part.remove_prefix(run.size());
    offset += run.size();
  }
}

Author AuthoredText::LeastTrustedAuthor(std::string_view part) const {
  Author least = Author::kTemplate;
  ForEachRun(part, [&](std::string_view, Author author) { least = std::max(least, author); });
  return least;
}

}  // namespace rekindle
