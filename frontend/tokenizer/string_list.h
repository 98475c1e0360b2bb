#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rekindle::tokenizing {

// A compact list of many short strings, which must total less than 4 GiB. Each string takes four
// bytes beyond its text. Once filled, any number of threads may read it.
class StringList {
 public:
  void Add(std::string_view text) {
    text_ += text;
    bounds_.push_back(text_.size());
  }

  void ShrinkToFit() {
    text_.shrink_to_fit();
    bounds_.shrink_to_fit();
  }

  int size() const { return static_cast<int>(bounds_.size()) - 1; }

  std::string_view operator[](int index) const {
    return {text_.data() + bounds_[index], bounds_[index + 1] - bounds_[index]};
  }

 private:
  std::string text_;
  std::vector<uint32_t> bounds_ = {0};
};

}  // namespace rekindle::tokenizing
