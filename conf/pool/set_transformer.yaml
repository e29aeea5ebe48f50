_target_: permlab.nn.SetTransformerPool
