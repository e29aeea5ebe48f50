_target_: permlab.data.SumThreshold
length: 10
min_length: null
test_lengths: []
vocab_size: 20
