_target_: permlab.data.Sorted
length: 10
min_length: null
test_lengths: []
vocab_size: 20
