_target_: permlab.nn.Transformer
width: ${oc.select:task._width_,32}  # 32, unless the task suggests another width
heads: 4
layers: 2
feedforward: null  # the hidden size of each block's MLP; null means twice the width
dropout: 0.0
norm_first: ${oc.select:task._norm_first_,false}  # true is pre-norm: LayerNorm before each block, and after the last
activation: relu  # or gelu, silu
scalable_softmax: false  # true multiplies attention scores by s ln n, for n keys and a trained s
pe: ${pe}
positions: ${positions}
mask: ${mask}
pool: ${pool}
_limits_:
  width: {whole: [1, 8192]}
  heads: {whole: [1, 256], divides: width}
  layers: {whole: [1, 256]}
  feedforward: {whole: [1, 65536], one_of: [null]}
  dropout: {number: [0, 0.99]}
  norm_first: {one_of: [true, false]}
  scalable_softmax: {one_of: [true, false]}
  activation: {one_of: [relu, gelu, silu]}
