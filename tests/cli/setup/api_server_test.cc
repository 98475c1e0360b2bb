#include "cli/setup/api_server.h"

#include <gmock/gmock.h>

#include <mutex>
#include <thread>

#include "tests/support/socket_client.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using testing::HasSubstr;
using testing::Not;

class NoModels final : public ModelCatalog {
 public:
  std::vector<ModelListing> List() const override { return {}; }
  bool knows_all_names() const override { return true; }
  std::optional<ModelBinding> Bind(const std::string&, absl::FunctionRef<std::string()>) override {
    return std::nullopt;
  }
  void Await(HeldRequest waiter) override { waiter.done(OkStatus()); }
  void FindPlacements(const std::string&, const std::string&,
                      std::function<void(StatusOr<std::vector<PlacementRecord>>)> done) override {
    done(NotFound("there are none"));
  }
};

// The API key and the metrics token come from one text, which starts out empty.
class ApiServerTest : public testing::Test {
 protected:
  ApiServerTest() {
    ApiSettings settings;
    settings.host = "0.0.0.0";
    settings.port = 0;
    const auto text = [this] {
      const std::lock_guard lock(mutex_);
      ++reads_;
      return text_;
    };
    api_server_ = Must(ApiServer::Bind(settings, {text, text}));
    api_server_->Open(catalog_, metrics_, {.ready = {}}, [this](const auto&) { ++announcements_; });
  }

  // A poll reads both secrets, so the third read from now belongs to a later poll.
  void SetTextAndAwaitAPoll(std::string text) {
    std::unique_lock lock(mutex_);
    text_ = std::move(text);
    const int wanted = reads_ + 3;
    lock.unlock();
    while (reads_ < wanted) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

  RawResponse Get(std::string_view path, std::string_view token = "") {
    const std::string url = api_server_->api_url();
    SocketClient client(std::stoi(url.substr(url.rfind(':') + 1)));
    client.Send(fmt::format("GET {} HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n", path, token));
    return client.ReadResponse();
  }

  std::mutex mutex_;
  std::string text_;
  std::atomic<int> reads_ = 0;
  std::atomic<int> announcements_ = 0;
  NoModels catalog_;
  const Metrics metrics_{"", ""};
  std::unique_ptr<ApiServer> api_server_;
};

TEST_F(ApiServerTest, StaysClosedUntilItsSecretsArriveAndKeepsThemIfTheyVanish) {
  EXPECT_EQ(Get("/v1/models").status, 401);
  EXPECT_EQ(Get("/v1/models", "secret").status, 401);
  EXPECT_EQ(Get("/metrics", "secret").status, 401);
  EXPECT_EQ(Get("/readyz").status, 503);
  EXPECT_EQ(Get("/healthz").status, 200);

  for (const char* text : {"other\nsecret\n", ""}) {
    SetTextAndAwaitAPoll(text);
    EXPECT_EQ(Get("/readyz").status, 200);
    EXPECT_EQ(Get("/v1/models").status, 401);
    EXPECT_EQ(Get("/v1/models", "secret").status, 200);
    EXPECT_THAT(Get("/metrics", "secret").body, HasSubstr("tenant=\"default\""));
    EXPECT_THAT(Get("/metrics").body, Not(HasSubstr("tenant=")));
    // The tenants were announced once while there were none, and once for the first key.
    EXPECT_EQ(announcements_, 2);
  }
}

}  // namespace
}  // namespace rekindle
