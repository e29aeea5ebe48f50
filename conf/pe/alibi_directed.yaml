_target_: permlab.nn.DirectedAlibi
