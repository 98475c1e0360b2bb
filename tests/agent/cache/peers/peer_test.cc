// Runs caches that pull from each other over loopback. CacheRig checks the bytes of every hit.
#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <functional>

#include "agent/cache/peers/peer_client.h"
#include "agent/cache/peers/peer_server.h"
#include "net/tls/tls_session.h"
#include "tests/agent/cache/cache_rig.h"
#include "tests/agent/cache/test_blocks.h"
#include "tests/support/files.h"
#include "tests/support/socket_client.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using testing::ElementsAre;
using Handle = std::function<void(ServerRequest, std::shared_ptr<Responder>)>;

const BlockNamespace kSpace = {"digest", "cpu-f16", kBlockBytes};

class Port final : public HttpHandler {
 public:
  // The port speaks plain HTTP if `token` is nullopt, and TLS otherwise, even for an empty token.
  explicit Port(rekindle::Handle handle, const std::optional<std::string>& token = "")
      : handle_(std::move(handle)) {
    if (token) {
      auto identity = std::make_shared<TlsIdentity>(TlsIdentity::ForCluster({*token}));
      server->UseTls([identity] { return identity; });
    }
    server->Serve(*this);
  }
  ~Port() override { server->Stop(absl::ZeroDuration()); }

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
    handle_(std::move(request), std::move(responder));
  }
  ServerResponse Refuse(int status, std::string_view) override { return {status, {}, {}}; }
  SourceHint here() const { return {Tier::kPeer, server->url()}; }

  const std::unique_ptr<HttpServer> server = Must(HttpServer::Bind("127.0.0.1", 0));

 private:
  const rekindle::Handle handle_;
};

struct Holder {
  explicit Holder(const CacheOptions& options) : rig(options) {}

  CacheRig rig;
  PeerServer blocks{rig.options(), rig.cache(), rig.metrics()};
  Port port{std::bind_front(&PeerServer::Serve, &blocks)};
  Port plain_port{std::bind_front(&PeerServer::Serve, &blocks), std::nullopt};
};

std::string AnswerFor(const BlockKey& key, const BlockNamespace& space = kSpace) {
  const std::string block = ContentOf(key, kBlockBytes);
  const DiskPage header = EncodeHeader({space, key, Checksum(std::as_bytes(std::span(block))), {}});
  return std::string(reinterpret_cast<const char*>(header.bytes.data()), kDiskPageBytes) + block;
}

std::string PathOf(const BlockKey& key, const BlockNamespace& space = kSpace) {
  return std::string(kPeerBlocksPath) + space.FolderName() + "/" + key.Hex();
}

class PeerTest : public testing::Test {
 protected:
  CacheOptions InMemory() const { return OptionsFor(folder_.path(), 100, 0); }

  const TempFolder folder_;
  const std::vector<BlockKey> keys_ = Chain("a", 40);
};

TEST_F(PeerTest, PulledBlocksComeFromMemoryOrDiskAndAreKept) {
  Holder holder(OptionsFor(folder_.path() / "holder", 8, 100));
  holder.rig.Save(keys_);
  CacheRig rig(OptionsFor(folder_.path() / "puller", 100, 100));
  const SourceHint there = holder.port.here();
  EXPECT_EQ(rig.Lookup(keys_, PeerPrefix{there.peer, 30}), std::vector(30, Tier::kPeer));
  EXPECT_EQ(rig.StartLoad(keys_[0], there).get(), Tier::kPeer);
  EXPECT_THAT(rig.Lookup(keys_, PeerPrefix{there.peer, 2}), ElementsAre(Tier::kHost, Tier::kPeer));
  EXPECT_EQ(rig.Load(keys_, there), 40);
  rig.Flush();
  EXPECT_EQ(rig.Observed(Tier::kHost).size(), 40);
  EXPECT_EQ(rig.Observed(Tier::kNvme).size(), 40);

  const Link link = rig.ObservedLinks()[Tier::kPeer];
  EXPECT_TRUE(link.usable);
  EXPECT_NE(link.bytes_per_s, Link().bytes_per_s);
  EXPECT_EQ(link.queued_bytes, 0);
  PerTier<int> expected;
  expected[Tier::kPeer] = 3;
  rig.cache().ExpectLoads(expected);
  EXPECT_EQ(rig.cache().links()[Tier::kPeer].queued_bytes, 3 * kBlockBytes);

  EXPECT_EQ(rig.Load(Chain("b", 2), there), 0);
  EXPECT_EQ(rig.Errors("missing", Tier::kPeer), 2);
}

TEST_F(PeerTest, OnlyAPeerWithTheSameTokenIsUsed) {
  const Handle answer = [&](const ServerRequest& request, const std::shared_ptr<Responder>& to) {
    to->Send({request.BearerToken() == "secret" ? 200 : 401, {}, AnswerFor(keys_[0])});
  };
  const Port port(answer, "secret");
  CacheOptions options = InMemory();
  EXPECT_EQ(CacheRig(options).Load({keys_[0]}, port.here()), 0);  // The port logs that, once.
  ExpectOneLogLine("another cluster token",
                   [&] { EXPECT_EQ(CacheRig(options).Load({keys_[0]}, port.here()), 0); });
  options.cluster_token = [] { return "secret"; };
  EXPECT_EQ(CacheRig(options).Load({keys_[0]}, port.here()), 1);

  const Port plain(answer, std::nullopt);
  ExpectOneLogLine("does not speak TLS",
                   [&] { EXPECT_EQ(CacheRig(options).Load({keys_[0]}, plain.here()), 0); });
}

TEST_F(PeerTest, APeerThatSendsAnythingElseIsACountedMissAndIsLeftAlone) {
  const std::string right = AnswerFor(keys_[0]);
  std::string flipped = right;
  flipped[9000] ^= 1;
  for (const std::string& body :
       {flipped, AnswerFor(keys_[1]), AnswerFor(keys_[0], {"other", "cpu-f16", kBlockBytes}),
        right.substr(0, right.size() - 1), std::string(), right + right}) {
    const Port port([&](const ServerRequest&, const std::shared_ptr<Responder>& to) {
      to->Send({200, {}, body});
    });
    CacheRig rig(InMemory());
    ExpectOneLogLine(port.here().peer, [&] { EXPECT_EQ(rig.Load({keys_[0]}, port.here()), 0); });
    EXPECT_EQ(rig.Errors("corrupt", Tier::kPeer) + rig.Errors("io", Tier::kPeer), 1);
    EXPECT_TRUE(rig.Lookup(keys_, PeerPrefix{port.here().peer, 40}).empty());
  }
}

TEST_F(PeerTest, APeerThatHangsOrLeavesInMidBlockIsAMiss) {
  for (const bool leaves : {false, true}) {
    std::atomic<int> begun = 0;
    const Port port([&](const ServerRequest&, const std::shared_ptr<Responder>& responder) {
      responder->Begin({200, {}, AnswerFor(keys_[0]).substr(0, 6000)});
      ++begun;
    });
    CacheOptions options = InMemory();
    if (!leaves) options.deadline = absl::Milliseconds(500);
    CacheRig rig(options);
    std::vector<std::future<std::optional<Tier>>> loads;
    for (const BlockKey& key : keys_) loads.push_back(rig.StartLoad(key, port.here()));
    if (leaves) {
      WaitUntil([&] { return begun > 0; });
      port.server->Stop(absl::ZeroDuration());
    }
    for (auto& load : loads) EXPECT_EQ(load.get(), std::nullopt);
    EXPECT_GE(rig.Errors(leaves ? "io" : "timeout", Tier::kPeer), 1);
    EXPECT_EQ(rig.Store(keys_), 40);
    EXPECT_EQ(rig.Load(keys_), 40);
  }
}

TEST_F(PeerTest, ThePeerAndTheVolumeStandInForEachOther) {
  CacheOptions options = InMemory();
  options.shared_dir = folder_.path() / "shared";
  options.shared_bytes = 10'000 * kFileBytes;
  CacheRig saver(options);
  saver.Store({keys_[0]});
  saver.cache().FinishSaving(absl::Minutes(1));
  Holder holder(InMemory());
  holder.rig.Store({keys_[1]});

  CacheRig rig(options);
  const std::string url = holder.port.here().peer;
  EXPECT_THAT(rig.Lookup(keys_, PeerPrefix{url, 2}), ElementsAre(Tier::kShared, Tier::kPeer));
  EXPECT_EQ(rig.StartLoad(keys_[0], {Tier::kPeer, url}).get(), Tier::kShared);
  EXPECT_EQ(rig.StartLoad(keys_[1], {Tier::kShared, url}).get(), Tier::kPeer);
  EXPECT_EQ(rig.StartLoad(keys_[2], {Tier::kPeer, "not a url"}).get(), std::nullopt);
  EXPECT_EQ(rig.Errors("io", Tier::kPeer), 1);
}

TEST_F(PeerTest, WrongRequestsAreRefused) {
  Holder holder(InMemory());
  holder.rig.Store(keys_);
  const int port = holder.plain_port.server->port();
  EXPECT_EQ(Fetch(port, "GET", PathOf(keys_[0])).body.size(), kDiskPageBytes + kBlockBytes);
  EXPECT_EQ(Fetch(port, "GET", PathOf(keys_[0], {"other", "cpu-f16", kBlockBytes})).status, 404);
  EXPECT_EQ(Fetch(port, "GET", PathOf(keys_[0]) + "0").status, 400);
  EXPECT_EQ(Fetch(port, "GET", "/cluster/v1/blocks").status, 404);
  EXPECT_EQ(Fetch(port, "POST", PathOf(keys_[0])).status, 405);
}

TEST_F(PeerTest, PeersThatDoNotReadHoldABoundedNumberOfBlocks) {
  CacheOptions options = InMemory();
  options.block_bytes = options.host_bytes = 8 << 20;  // A socket cannot buffer this much.
  Holder holder(options);
  holder.rig.Store({keys_[0]});
  const auto served = [&] {
    return holder.rig.metrics().Counter("rekindle_peer_served_bytes_total", "").Value() / (8 << 20);
  };
  const std::string path = PathOf(keys_[0], {"digest", "cpu-f16", options.block_bytes});
  std::deque<SocketClient> peers;
  const auto ask = [&](int count, const std::string& wanted) {
    for (int i = 0; i < count; ++i) {
      peers.emplace_back(holder.plain_port.server->port()).SendRequest("GET", wanted);
    }
  };
  ask(kMaxPeerAnswers, path);
  WaitUntil([&] { return served() == kMaxPeerAnswers; });
  ask(kMaxWaitingPeerRequests, path);
  // Once the server has answered this request, it has also read all the earlier ones.
  EXPECT_EQ(Fetch(holder.plain_port.server->port(), "GET", "/").status, 404);
  EXPECT_EQ(Fetch(holder.plain_port.server->port(), "GET", path).status, 429);
  EXPECT_EQ(served(), kMaxPeerAnswers);
  EXPECT_EQ(holder.rig.Store({keys_[1]}), 1);

  peers.clear();
  WaitUntil([&] {
    return Fetch(holder.plain_port.server->port(), "GET", path).status == 404;  // It was evicted.
  });
}

}  // namespace
}  // namespace rekindle
