_target_: permlab.nn.Fire
hidden: 32
threshold: 16
