// How a server keeps its log (core/base/log.h) from blocking it. Thread-safe.
#pragma once

#include <string_view>

namespace rekindle {

class Metrics;

// From here on a thread of its own writes the log, and lines are dropped when too many are waiting.
// Until this is called, each line is written before the call that logs it returns.
void LogInBackground();
// Does nothing unless the log is written in the background.
void CountLostLogLinesIn(const Metrics& metrics);

// Call this before the process ends. It writes the lines that are left and then `last_words`, and
// gives up within a few seconds. The last words get out even if a backlog has to be dropped.
void FinishLog(std::string_view last_words = "");

}  // namespace rekindle
