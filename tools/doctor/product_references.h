// Says which products and experts to time, and how long other systems take for them.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "engine/check/product_program.h"

namespace rekindle::doctor {

struct ProductReference {
  double milliseconds = 0;
  std::string source;  // The fastest backend and its format, as the file names them.
};

struct TimedProduct {
  std::string name;  // The model and its layer, where those are known.
  std::string format;
  ProductShape shape;
  std::map<int, ProductReference> references;  // By the number of tokens.
};

// Returns each shape in each format that has a kernel of its own.
std::vector<TimedProduct> InEachFormat(const std::vector<ProductShape>& shapes);

// Reads the files of `--compare-products`, or the gemm_*.csv and moe_*.csv files of a folder. Each
// shape and format is returned once, and experts come first. A format that the files never measure
// is added at the shapes of their BF16 rows, and is set against those. An error names the file and
// the line.
StatusOr<std::vector<TimedProduct>> ReadTimedProducts(
    const std::vector<std::filesystem::path>& paths);

}  // namespace rekindle::doctor
