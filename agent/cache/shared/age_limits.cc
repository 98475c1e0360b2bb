#include "agent/cache/shared/age_limits.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "agent/cache/files/block_file.h"
#include "agent/cache/files/cache_folder.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = "max-age";
constexpr std::string_view kNoLimit = "none";

struct Note {
  std::string name;
  std::string space;
  std::string pool;
  absl::Duration max_age = absl::InfiniteDuration();
  absl::Time renewed = absl::InfinitePast();
};

std::optional<Note> NoteNamed(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '.');
  if (parts.size() != 4 || parts[3] != kExtension) return std::nullopt;
  Note note = {name, parts[0], parts[1]};
  if (parts[2] == kNoLimit) return note;
  int64_t milliseconds = 0;
  if (!absl::SimpleAtoi(parts[2], &milliseconds) || milliseconds <= 0) return std::nullopt;
  note.max_age = absl::Milliseconds(milliseconds);
  return note;
}

StatusOr<std::vector<Note>> NotesIn(const fs::path& folder) {
  std::vector<Note> notes;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (auto note = NoteNamed(entry->path().filename())) notes.push_back(*std::move(note));
  }
  if (error && !IsGone(error.value())) return ErrnoError(error.value(), folder.native());
  return notes;
}

}  // namespace

// A pool's name may hold any character, so the note has its hash.
std::string AgeNoteName(std::string_view space, std::string_view pool, absl::Duration max_age) {
  return fmt::format("{}.{:016x}.{}.{}", space, Checksum(std::as_bytes(std::span(pool))),
                     max_age == absl::InfiniteDuration()
                         ? std::string(kNoLimit)
                         : std::to_string(absl::ToInt64Milliseconds(max_age)),
                     kExtension);
}

void RemoveShorterLimits(const fs::path& root, const std::string& own_note) {
  const Note own = NoteNamed(own_note).value_or(Note());
  for (const Note& note : NotesIn(UpkeepFolder(root)).value_or(std::vector<Note>())) {
    if (note.space == own.space && note.pool == own.pool && note.max_age < own.max_age) {
      unlink((UpkeepFolder(root) / note.name).c_str());
    }
  }
}

StatusOr<AgeLimits> AgeLimits::Read(const fs::path& root, const std::string& own_note,
                                    absl::Duration patience, absl::Time now) {
  const fs::path folder = UpkeepFolder(root);
  ASSIGN_OR_RETURN(std::vector<Note> notes, NotesIn(folder));
  std::map<std::pair<std::string, std::string>, absl::Time> latest;  // By namespace and pool.
  for (Note& note : notes) {
    const std::optional<FileUse> use = FreshUse(folder / note.name);
    note.renewed = use ? CorrectFutureTime(folder / note.name, use->used, now) : now;
    absl::Time& time = latest[{note.space, note.pool}];
    time = std::max(time, note.renewed);
  }

  AgeLimits result;
  if (const std::optional<Note> own = NoteNamed(own_note)) {
    result.limits_[own->space].insert(own->max_age);
  }
  for (const Note& note : notes) {
    const bool replaced = note.renewed < latest.at({note.space, note.pool}) - patience;
    const bool unused = note.renewed < now - kAbandonedAge &&
                        access((root / note.space).c_str(), F_OK) != 0 && IsGone(errno);
    if (replaced || unused) {
      unlink((folder / note.name).c_str());
    } else {
      result.limits_[note.space].insert(note.max_age);
    }
  }
  return result;
}

absl::Time AgeLimits::Expiry(const std::string& space, absl::Time used,
                             absl::Time wanted_until) const {
  if (const auto found = limits_.find(space); found != limits_.end()) {
    return std::clamp(wanted_until, used + *found->second.begin(), used + *found->second.rbegin());
  }
  if (limits_.empty()) return absl::InfiniteFuture();
  for (const auto& [name, ages] : limits_) {
    wanted_until = std::max(wanted_until, used + *ages.rbegin());
  }
  return wanted_until;
}

}  // namespace rekindle
