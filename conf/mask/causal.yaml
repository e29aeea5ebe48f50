_target_: permlab.nn.causal_mask
