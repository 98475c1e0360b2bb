# Unlike the tests, this is optimised, because it checks every token that a slice reads.
rekindle_library(test_toy_device core GTest::gtest)
