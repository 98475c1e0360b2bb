#include "core/base/line_writer.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "core/base/metrics.h"

namespace rekindle {

struct LineWriter::State {
  ~State() {
    if (descriptor != STDOUT_FILENO && descriptor != STDERR_FILENO) close(descriptor);
  }

  void Run() {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    pthread_setname_np(pthread_self(), options.thread_name.c_str());
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return closing || !lines.empty(); });
      if (lines.empty()) return;
      std::string line = std::move(lines.front());
      lock.unlock();
      const int error = WriteWhole(std::move(line));
      lock.lock();
      if (error != 0) Lose(std::generic_category().message(error));
      if (error == 0 && lines.size() == 1 && lost_in_this_run > 0) {
        const int64_t count = std::exchange(lost_in_this_run, 0);
        lock.unlock();
        if (options.on_recovery) options.on_recovery(count);
        lock.lock();
      }
      lines.pop_front();
      changed.notify_all();
    }
  }

  // Writes a line with one system call where it can, so that several processes can share a file.
  // Returns errno, or 0.
  int WriteWhole(std::string line) {
    if (is_torn) line.insert(line.begin(), '\n');
    for (std::string_view rest = line; !rest.empty();) {
      const ssize_t size = write(descriptor, rest.data(), rest.size());
      if (size > 0) {
        rest.remove_prefix(size);
        is_torn = !rest.empty();
      } else if (pollfd writable = {descriptor, POLLOUT, 0}; errno == EAGAIN) {
        poll(&writable, 1, -1);
      } else if (errno != EINTR) {
        return errno;
      }
    }
    return 0;
  }

  void Lose(std::string_view cause) {
    ++lost;
    if (counter != nullptr) counter->Increment();
    if (lost_in_this_run++ == 0 && options.on_loss) options.on_loss(cause);
  }

  int descriptor = -1;
  Options options;
  // This is true if the last line was only partly written. Only the writer's thread uses it.
  bool is_torn = false;

  std::mutex mutex;  // It guards the members below.
  std::condition_variable changed;
  std::deque<std::string> lines;  // The first line stays here while it is being written.
  int64_t lost = 0;
  int64_t lost_in_this_run = 0;
  std::optional<Metrics> metrics;  // This keeps `counter` alive.
  prometheus::Counter* counter = nullptr;
  bool closing = false;
};

LineWriter::LineWriter(int descriptor, Options options) : state_(std::make_shared<State>()) {
  state_->descriptor = descriptor;
  state_->options = std::move(options);
  std::thread([state = state_] { state->Run(); }).detach();
}

LineWriter::~LineWriter() {
  const std::lock_guard lock(state_->mutex);
  state_->closing = true;
  state_->changed.notify_all();
}

void LineWriter::CountLossesIn(const Metrics& metrics, const std::string& name,
                               const std::string& help) {
  const std::lock_guard lock(state_->mutex);
  state_->counter = &state_->metrics.emplace(metrics).Counter(name, help);
  state_->counter->Increment(static_cast<double>(state_->lost));
}

void LineWriter::Write(std::string line) {
  std::unique_lock lock(state_->mutex);
  const Options& options = state_->options;
  std::deque<std::string>& lines = state_->lines;
  if (lines.size() >= options.max_waiting_lines) return state_->Lose("it is too slow");
  lines.push_back(std::move(line));
  state_->changed.notify_all();
  if (lines.size() > 1 || options.write_patience == absl::ZeroDuration()) return;
  state_->changed.wait_for(lock, absl::ToChronoNanoseconds(options.write_patience),
                           [&] { return lines.empty(); });
}

size_t LineWriter::Flush(absl::Duration patience) {
  std::unique_lock lock(state_->mutex);
  std::deque<std::string>& lines = state_->lines;
  state_->changed.wait_for(lock, absl::ToChronoNanoseconds(patience),
                           [&] { return lines.empty(); });
  const size_t unwritten = lines.size();
  for (; lines.size() > 1; lines.pop_back()) state_->Lose("it is too slow");
  return unwritten;
}

}  // namespace rekindle
