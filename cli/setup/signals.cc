#include "cli/setup/signals.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>
#include <utility>

namespace rekindle {
namespace {

// Handlers post to these semaphores. Blocking the signals and calling sigwait() would not work,
// because libraries start threads of their own that would not block them.
sem_t stop_requested;
sem_t reopen_requested;
std::atomic<bool> is_stopping = false;
std::atomic<bool> is_server = false;
std::atomic<bool> had_terminal = false;

void HandleBoth(void (*handler)(int)) {
  (void)std::signal(SIGINT, handler);
  (void)std::signal(SIGTERM, handler);
}

void Exit(int signal) { _exit(128 + signal); }

void OnSignal(int /*signal*/) {
  is_stopping = true;
  EndOnStopSignals();
  sem_post(&stop_requested);
}

void OnHangUp(int /*signal*/) {
  const int saved_errno = errno;
  sem_post(&reopen_requested);
  // If the terminal has gone, the server is sent a SIGTERM, but only once. Both the kernel and the
  // shell may send a SIGHUP, and a second SIGTERM would skip the drain.
  if (had_terminal && isatty(STDERR_FILENO) == 0 && !is_stopping.exchange(true)) {
    (void)std::raise(SIGTERM);
  }
  errno = saved_errno;
}

}  // namespace

void EndOnStopSignals() { HandleBoth(getpid() == 1 ? Exit : SIG_DFL); }

void CatchStopSignals() {
  sem_init(&stop_requested, 0, 0);
  HandleBoth(OnSignal);
}

bool StopSignalHasArrived() {
  int signals = 0;
  return sem_getvalue(&stop_requested, &signals) == 0 && signals > 0;
}

void WaitForStopSignal() {
  while (sem_wait(&stop_requested) != 0) continue;
}

void CatchServerSignals() {
  sem_init(&reopen_requested, 0, 0);
  is_server = true;
  // Under nohup, which ignores SIGHUP, a server is meant to outlive its terminal.
  const bool under_nohup = std::signal(SIGHUP, OnHangUp) == SIG_IGN;
  had_terminal = !under_nohup && isatty(STDERR_FILENO) == 1;
  (void)std::signal(SIGUSR1, OnHangUp);
  for (const int signal : {SIGUSR2, SIGPIPE, SIGXFSZ}) (void)std::signal(signal, SIG_IGN);
}

void OnReopenSignal(std::function<void()> reopen) {
  if (!is_server) return;
  std::thread([reopen = std::move(reopen)] {
    pthread_setname_np(pthread_self(), "reopen");
    for (;;) {
      if (sem_wait(&reopen_requested) == 0) reopen();
    }
  }).detach();
}

}  // namespace rekindle
