_target_: permlab.nn.T5Bias
buckets: 32
max_distance: 128
_limits_:
  buckets: {whole: [4, 256]}
  max_distance: {whole: [1, 100000]}
