_target_: permlab.nn.Kerple
