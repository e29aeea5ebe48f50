_target_: permlab.nn.DeepSets
width: 32
layers: 4
pool: ${pool}
