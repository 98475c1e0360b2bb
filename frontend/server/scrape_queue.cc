#include "frontend/server/scrape_queue.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace rekindle {
namespace {

// Each scrape gets a copy of the page, which the server's thread copies again. Beyond this many
// bytes, the remaining scrapes wait for the next rendering.
constexpr size_t kMaxBytesPerRendering = size_t{16} << 20;

}  // namespace

bool ScrapeQueue::TryAdd(Metrics::View view, std::shared_ptr<Responder> responder) {
  const std::lock_guard lock(mutex_);
  auto& queue = waiting_[view];
  if (queue.size() >= kMaxWaiting) return false;
  if (queue.empty()) loop_.Post([this, view] { Answer(view); });
  queue.push_back(std::move(responder));
  return true;
}

void ScrapeQueue::Answer(Metrics::View view) {
  std::unique_lock lock(mutex_);
  auto& queue = waiting_[view];
  std::erase_if(queue, [](const auto& responder) { return responder->disconnected(); });
  const size_t arrived = queue.size();
  if (arrived == 0) return;
  lock.unlock();

  const std::string page = render_(view);
  const auto count =
      static_cast<ptrdiff_t>(std::min(arrived, 1 + kMaxBytesPerRendering / (page.size() + 1)));

  lock.lock();
  const std::vector served(queue.begin(), queue.begin() + count);
  queue.erase(queue.begin(), queue.begin() + count);
  if (!queue.empty()) loop_.Post([this, view] { Answer(view); });
  lock.unlock();
  for (const std::shared_ptr<Responder>& responder : served) {
    responder->Send({200, {{"content-type", "text/plain; version=0.0.4; charset=utf-8"}}, page});
  }
}

}  // namespace rekindle
