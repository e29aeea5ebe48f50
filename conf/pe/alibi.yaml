_target_: permlab.nn.Alibi
