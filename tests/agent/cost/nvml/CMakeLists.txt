add_library(fake_nvml MODULE fake_nvml.cc)
