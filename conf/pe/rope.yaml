_target_: permlab.nn.Rope
base: 10000
pairs: adjacent  # or halves
