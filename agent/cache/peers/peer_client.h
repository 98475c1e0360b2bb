#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "agent/cache/files/block_file.h"
#include "core/base/status.h"
#include "net/client/http_client.h"

namespace rekindle {

// Where an agent's cluster port has its blocks: this, the namespace's folder name, a slash and the
// key. The answer is the block's file, without its padding.
inline constexpr std::string_view kPeerBlocksPath = "/cluster/v1/blocks/";

// Pulls blocks from other agents, on a thread that it starts for the first. One thread calls it.
class PeerClient {
 public:
  // `token` may be empty. A pull is given up after `timeout`.
  PeerClient(BlockNamespace space, std::function<std::string()> token, absl::Duration timeout);
  ~PeerClient() { Stop(); }

  // Fills `block`, and calls `done` on the client's thread. NotFound if the peer lacks the block,
  // ResourceExhausted if it is too busy, DataLoss if it sends anything but that block. Errors name
  // the peer.
  void Pull(const std::string& url, const BlockKey& key, std::span<std::byte> block,
            std::function<void(Status)> done);

  // Afterwards no block is written to, and nothing is called.
  void Stop() { client_.reset(); }

 private:
  const BlockNamespace space_;
  const std::string path_;
  const std::function<std::string()> token_;
  const absl::Duration timeout_;
  std::unique_ptr<HttpClient> client_;
};

}  // namespace rekindle
