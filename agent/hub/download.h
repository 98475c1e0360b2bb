#pragma once

#include <string>
#include <vector>

#include "agent/hub/remote_repo.h"
#include "agent/hub/repo_cache.h"

namespace rekindle::hub {

// Downloads, in order, those of `names` that the snapshot of `commit` lacks. A file appears in the
// snapshot only when it is whole and verified.
Status DownloadFiles(const RemoteRepo& remote, const RepoCache& cache, const std::string& commit,
                     const std::vector<std::string>& names);

// Returns the total size of the files `names`. It asks the hub only about those that the snapshot
// lacks.
StatusOr<int64_t> SizeOfFiles(const RemoteRepo& remote, const RepoCache& cache,
                              const std::string& commit, const std::vector<std::string>& names);

}  // namespace rekindle::hub
