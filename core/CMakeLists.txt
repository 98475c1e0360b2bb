rekindle_subfolders()
rekindle_library(core core_base)
