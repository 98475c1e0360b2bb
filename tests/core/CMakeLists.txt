rekindle_subfolders()
rekindle_test(core_test core)
