#pragma once

#include <functional>

namespace rekindle {

// Makes SIGINT and SIGTERM end the process at once, also as a container's first process, which by
// default ignores them.
void EndOnStopSignals();

// From here on, the first SIGINT or SIGTERM ends WaitForStopSignal() and the second the process.
void CatchStopSignals();
void WaitForStopSignal();
bool StopSignalHasArrived();  // For a program that polls instead of waiting.

// Keeps SIGHUP, SIGUSR1, SIGUSR2, SIGPIPE and SIGXFSZ from ending a server. A SIGHUP that comes
// because the server's terminal has been closed counts as a first SIGTERM.
void CatchServerSignals();
// Calls `reopen`, on a thread that never ends, for each SIGHUP or SIGUSR1, which is how tools that
// rotate logs ask for that. Call it at most once. It does nothing before CatchServerSignals().
void OnReopenSignal(std::function<void()> reopen);

}  // namespace rekindle
