// The process's signal handlers, for stopping and for reopening logs.
#pragma once

#include <functional>

namespace rekindle {

// Makes SIGINT and SIGTERM end the process at once. This also works in a container's first process,
// which ignores both by default.
void EndOnStopSignals();

// After this call, the first SIGINT or SIGTERM makes WaitForStopSignal() return, and the second
// ends the process.
void CatchStopSignals();
void WaitForStopSignal();
bool StopSignalHasArrived();  // A command that polls calls this instead of waiting.

// Keeps SIGHUP, SIGUSR1, SIGUSR2, SIGPIPE and SIGXFSZ from ending a server. A SIGHUP that comes
// because the server's terminal has been closed counts as a first SIGTERM.
void CatchServerSignals();
// Calls `reopen` for each SIGHUP or SIGUSR1, which log rotation tools send to have a log reopened.
// The calls come on a thread that never ends. Call this at most once. It does nothing unless
// CatchServerSignals() has been called.
void OnReopenSignal(std::function<void()> reopen);

}  // namespace rekindle
