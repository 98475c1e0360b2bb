// Moves the writing of the log (log.h) to a thread of its own, so that a blocked standard error
// cannot stall a server. Thread-safe.
#pragma once

#include <string_view>

namespace rekindle {

class Metrics;

// Starts the log's thread. From then on, lines are dropped when too many are waiting. Until this is
// called, each line is written before the call that logs it returns.
void LogInBackground();
// Counts the dropped lines in `metrics`. Does nothing unless LogInBackground() has been called.
void CountLostLogLinesIn(const Metrics& metrics);

// Call this before the process ends. It writes the lines that are still waiting and then
// `last_words`, the process's final message, and gives up within a few seconds. If the waiting
// lines take too long, they are dropped to make way for `last_words`.
void FinishLog(std::string_view last_words = "");

}  // namespace rekindle
