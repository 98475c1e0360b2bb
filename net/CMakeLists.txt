rekindle_subfolders()
