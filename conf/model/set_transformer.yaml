_target_: permlab.nn.SetTransformer
width: 32
heads: 4
layers: 2
inducing_points: null  # a number gives ISAB in place of SAB
layer_norm: true
