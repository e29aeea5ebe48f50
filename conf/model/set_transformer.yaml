_target_: permlab.nn.SetTransformer
width: 32
heads: 4
layers: 2
inducing_points: null  # a number K attends through K trained points (ISAB), which is faster on large sets
layer_norm: true
_limits_:
  width: {whole: [1, 8192]}
  heads: {whole: [1, 256], divides: width}
  layers: {whole: [1, 256]}
  inducing_points: {whole: [1, 4096], one_of: [null]}
  layer_norm: {one_of: [true, false]}
