_target_: permlab.nn.SetTransformerPool
heads: null  # null means the model's number of heads, or 1 if it has none
