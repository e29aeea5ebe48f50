_target_: permlab.nn.Transformer
width: 32
heads: 4
layers: 2
feedforward: null  # twice the width
dropout: 0.0
pe: ${pe}
positions: ${positions}
mask: ${mask}
pool: ${pool}
