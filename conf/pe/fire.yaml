_target_: permlab.nn.Fire
hidden: 32
threshold: 16
_limits_:
  hidden: {whole: [1, 256]}
  threshold: {number: [1, 1.0e+6]}
