#include "agent/cache/peers/peer_server.h"

#include <future>
#include <optional>
#include <utility>

#include "agent/cache/peers/peer_client.h"

namespace rekindle {
namespace {

void Refuse(Responder& responder, int http_status, std::string reason) {
  responder.Send({http_status, {{"content-type", "text/plain"}}, std::move(reason)});
}

}  // namespace

PeerServer::PeerServer(const CacheOptions& options, TieredCache& cache, Metrics& metrics)
    : space_(NamespaceOf(options)),
      path_(std::string(kPeerBlocksPath) + space_.FolderName() + "/"),
      cache_(cache),
      served_bytes_(metrics.Counter("rekindle_peer_served_bytes_total",
                                    "Bytes of KV cache given to other agents.")),
      requests_(LimitsOf(options).remote_slots()) {}

PeerServer::~PeerServer() {
  std::promise<void> idle;
  const std::future<void> done = idle.get_future();
  loop_.Post([this, &idle] {
    stopping_ = true;
    on_idle_ = [idle = std::move(idle)]() mutable { idle.set_value(); };
    StartNext();
  });
  done.wait();
  mailbox_->Close();
  loop_.Stop();
}

void PeerServer::Serve(const ServerRequest& request, std::shared_ptr<Responder> responder) {
  if (request.method != "GET") {
    return responder->Send({405, {{"allow", "GET"}}, "blocks can only be read"});
  }
  if (!request.path.starts_with(path_)) {
    return Refuse(*responder, 404, "this agent's blocks are under " + path_);
  }
  const std::optional<BlockKey> key = BlockKey::FromHex(request.path.substr(path_.size()));
  if (!key) return Refuse(*responder, 400, "a block's key is 32 lower-case hex digits");
  loop_.Post([this, wanted = Wanted{*key, std::move(responder)}]() mutable {
    if (requests_.full()) {
      return Refuse(*wanted.responder, 429, "too many blocks are being asked for");
    }
    requests_.Add(std::move(wanted));
    StartNext();
  });
}

void PeerServer::StartNext() {
  if (stopping_) {
    for (const Wanted& wanted : requests_.TakeWaiting()) {
      Refuse(*wanted.responder, 503, "the agent is stopping");
    }
  }
  while (const std::optional<Wanted> next = requests_.StartNext()) {
    const Wanted& wanted = *next;
    if (wanted.responder->disconnected()) {
      requests_.EndLoad();
      requests_.EndAnswer();
      continue;
    }
    cache_.LoadLocal(wanted.key, loop_, [this, wanted](std::unique_ptr<LoadedBlock> block) {
      requests_.EndLoad();
      Answer(wanted, std::move(block));
      StartNext();
    });
  }
  if (on_idle_ && !requests_.is_loading()) std::exchange(on_idle_, nullptr)();
}

void PeerServer::Answer(const Wanted& wanted, std::unique_ptr<LoadedBlock> block) {
  // The HTTP server destroys the OnDisconnect() task below once the response has been written, or
  // never will be. That releases this pointer, and so ends the answer.
  const std::shared_ptr<void> until_sent(nullptr, [this, mailbox = mailbox_](void*) {
    mailbox->Post([this] {
      requests_.EndAnswer();
      StartNext();
    });
  });
  if (block == nullptr) return Refuse(*wanted.responder, 404, "this agent lacks the block");
  wanted.responder->OnDisconnect([until_sent] {});

  const std::span<const std::byte> bytes = block->bytes();
  const DiskPage header = EncodeHeader({space_, wanted.key, Checksum(bytes), absl::Now()});
  std::string body;
  body.reserve(header.bytes.size() + bytes.size());
  body.append(reinterpret_cast<const char*>(header.bytes.data()), header.bytes.size());
  body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  served_bytes_.Increment(static_cast<double>(bytes.size()));
  wanted.responder->Send({200, {{"content-type", "application/octet-stream"}}, std::move(body)});
}

}  // namespace rekindle
