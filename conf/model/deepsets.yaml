_target_: permlab.nn.DeepSets
width: 32
layers: 4
pool: ${pool}
_limits_:
  width: {whole: [1, 8192]}
  layers: {whole: [1, 256]}
