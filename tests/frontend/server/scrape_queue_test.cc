#include "frontend/server/scrape_queue.h"

#include <gtest/gtest.h>

#include <list>

#include "tests/support/mailbox.h"
#include "tests/support/socket_client.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Each rendering lasts until the test supplies its page.
class ScrapeQueueTest : public testing::Test, private HttpHandler {
 protected:
  ScrapeQueueTest() { server_->Serve(*this); }

  void Handle(ServerRequest request, std::shared_ptr<Responder> responder) override {
    const auto view = request.path == "/sums" ? Metrics::View::kSummed : Metrics::View::kByTenant;
    const bool queued = queue_.TryAdd(view, responder);
    queued_.Put(queued);
  }
  ServerResponse Refuse(int status, std::string_view) override { return {status, {}, {}}; }

  bool Scrape(std::list<SocketClient>& clients, std::string_view path) {
    clients.emplace_back(server_->port()).SendRequest("GET", path);
    return queued_.Take();
  }

  Mailbox<bool> queued_;
  Mailbox<Metrics::View> begun_;
  Mailbox<std::string> pages_;
  ScrapeQueue queue_{[this](Metrics::View view) {
    begun_.Put(view);
    return pages_.Take();
  }};
  const std::unique_ptr<HttpServer> server_ = Must(HttpServer::Bind("127.0.0.1", 0));
};

TEST_F(ScrapeQueueTest, TheServerGoesOnDuringARenderingAndWaitingScrapesShareTheNext) {
  std::list<SocketClient> first;
  ASSERT_TRUE(Scrape(first, "/sums"));
  EXPECT_EQ(begun_.Take(), Metrics::View::kSummed);

  std::list<SocketClient> later;
  for (size_t i = 1; i < ScrapeQueue::kMaxWaiting; ++i) ASSERT_TRUE(Scrape(later, "/sums"));
  std::list<SocketClient> others;
  EXPECT_FALSE(Scrape(others, "/sums"));
  EXPECT_TRUE(Scrape(others, "/tenants"));

  for (const char* page : {"old sums", "tenants", "new sums"}) pages_.Put(page);
  EXPECT_EQ(first.front().ReadResponse().body, "old sums");
  EXPECT_EQ(others.back().ReadResponse().body, "tenants");
  for (SocketClient& client : later) EXPECT_EQ(client.ReadResponse().body, "new sums");
}

}  // namespace
}  // namespace rekindle
