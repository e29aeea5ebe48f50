# @package task
# What all tasks that draw their rows have in common.
length: 10
min_length: null
test_lengths: []
_limits_:
  length: {whole: [2, 8192]}
  min_length: {whole: [1, 8192], one_of: [null], at_most: length}
  test_lengths: {whole: [2, 8192], count: [0, 100]}
  vocab_size: {whole: [2, 1000000]}
