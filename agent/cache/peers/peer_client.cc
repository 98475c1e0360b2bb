#include "agent/cache/peers/peer_client.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

namespace rekindle {
namespace {

// Receives an answer piece by piece, and copies it straight into the block's memory.
class Receiver {
 public:
  explicit Receiver(std::span<std::byte> block) : block_(block) {}

  void Add(std::string_view piece) {
    size_t offset = std::exchange(received_, received_ + piece.size());
    for (const std::span<std::byte> part : {std::span<std::byte>(header_.bytes), block_}) {
      if (offset < part.size()) {
        const size_t size = std::min(piece.size(), part.size() - offset);
        std::memcpy(part.data() + offset, piece.data(), size);
        piece.remove_prefix(size);
      }
      offset -= std::min(offset, part.size());
    }
  }

  Status Check(const BlockNamespace& space, const BlockKey& key) const {
    if (const size_t expected = kDiskPageBytes + block_.size(); received_ != expected) {
      return DataLoss("it sent {} bytes instead of {}", received_, expected);
    }
    ASSIGN_OR_RETURN(const BlockHeader header, DecodeHeader(header_));
    if (header.space != space || header.key != key) return DataLoss("it sent another block");
    if (header.checksum != Checksum(block_)) return DataLoss("it sent a corrupt block");
    return OkStatus();
  }

 private:
  DiskPage header_;
  std::span<std::byte> block_;
  size_t received_ = 0;
};

Status Refusal(int http_status) {
  if (http_status == 404) return NotFound("it no longer has a block");
  if (http_status == 429) return ResourceExhausted("it is too busy to send a block");
  if (http_status == 401 || http_status == 403) return Unavailable("it refused the cluster token");
  return Unavailable("it answered with HTTP status {}", http_status);
}

}  // namespace

PeerClient::PeerClient(BlockNamespace space, std::function<std::string()> token,
                       absl::Duration timeout)
    : space_(std::move(space)),
      path_(std::string(kPeerBlocksPath) + space_.FolderName() + "/"),
      token_(std::move(token)),
      timeout_(timeout) {}

void PeerClient::Pull(const std::string& url, const BlockKey& key, std::span<std::byte> block,
                      std::function<void(Status)> done) {
  if (client_ == nullptr) {
    client_ = HttpClient::Create();
    client_->Start("cache-peers");
  }
  client_->Post([this, &client = *client_, url, key, block, done = std::move(done)] {
    const StatusOr<HttpUrl> server = ParseHttpUrl(url);
    if (!server.ok()) return done(WithContext(server.status(), "a peer's address"));
    const auto receiver = std::make_shared<Receiver>(block);
    ClientRequest request;
    request.server = *server;
    request.path = server->path + path_ + key.Hex();
    request.cluster_token = token_ ? token_() : "";
    request.timeout = timeout_;
    request.max_body_bytes = kDiskPageBytes + block.size();
    request.on_body = [receiver](int http_status, std::string_view piece) {
      if (http_status == 200) receiver->Add(piece);
    };
    request.on_end = [this, receiver, url, key, done](const StatusOr<int>& http_status) {
      Status status = http_status.status();
      if (status.ok()) {
        status = *http_status == 200 ? receiver->Check(space_, key) : Refusal(*http_status);
      }
      done(WithContext(status, url));
    };
    client.Send(std::move(request));
  });
}

}  // namespace rekindle
