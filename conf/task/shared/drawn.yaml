# @package task
# Shared by all synthetic tasks.
length: 10  # the length of the longest training row
min_length: null  # the length of the shortest; null means the same as `length`
test_lengths: []  # further lengths to test at, such as [20,40]
_limits_:
  length: {whole: [2, 8192]}
  min_length: {whole: [1, 8192], one_of: [null], at_most: length}
  test_lengths: {whole: [2, 8192], count: [0, 100]}
  vocab_size: {whole: [2, 1000000]}
