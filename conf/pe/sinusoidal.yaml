_target_: permlab.nn.Sinusoidal
base: 10000
