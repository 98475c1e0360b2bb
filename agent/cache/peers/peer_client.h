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

// A block's path on an agent's cluster port is this prefix, the namespace's folder name, a slash
// and the key. The answer is the block's file, without its padding.
inline constexpr std::string_view kPeerBlocksPath = "/cluster/v1/blocks/";

// Pulls blocks from other agents over HTTP. It works on a thread of its own, which the first pull
// starts. Only one thread may call it.
class PeerClient {
 public:
  // `token` returns the cluster token, and may be null. A pull is given up after `timeout`.
  PeerClient(BlockNamespace space, std::function<std::string()> token, absl::Duration timeout);
  ~PeerClient() { Stop(); }

  // Fills `block`, and calls `done` on the client's thread. The status is NotFound if the peer
  // lacks the block, ResourceExhausted if it is too busy, and DataLoss if it sends anything but
  // that block. Errors name the peer.
  void Pull(const std::string& url, const BlockKey& key, std::span<std::byte> block,
            std::function<void(Status)> done);

  // After this returns, no block's memory is written to and no `done` is called.
  void Stop() { client_.reset(); }

 private:
  const BlockNamespace space_;
  const std::string path_;
  const std::function<std::string()> token_;
  const absl::Duration timeout_;
  std::unique_ptr<HttpClient> client_;
};

}  // namespace rekindle
