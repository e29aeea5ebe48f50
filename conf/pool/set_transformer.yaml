_target_: permlab.nn.SetTransformerPool
heads: null  # the model's, or else one
