#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "core/generator.h"

namespace rekindle {

// All the events of one request to a Generator.
struct Reply {
  std::string engine;
  std::vector<SampledToken> tokens;
  Finished finished;
  Status failure;
};

// A request in progress.
class PendingReply {
 public:
  PendingReply(Generator& generator, GenerateRequest request);

  void Cancel() { generation_.reset(); }
  // Blocks until the stream ends. Call once.
  Reply Wait() { return reply_.get(); }

 private:
  std::future<Reply> reply_;
  std::unique_ptr<Generation> generation_;
};

inline Reply Ask(Generator& generator, GenerateRequest request) {
  return PendingReply(generator, std::move(request)).Wait();
}

// Returns `count` tokens below `vocab`. They depend only on `seed`, so a longer prompt extends a
// shorter one.
std::vector<Token> RandomTokens(int count, uint32_t seed, int vocab);

}  // namespace rekindle
