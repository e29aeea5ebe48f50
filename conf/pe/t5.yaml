_target_: permlab.nn.T5Bias
buckets: 32
max_distance: 128
