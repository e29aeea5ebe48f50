defaults: [shared/drawn, _self_]
_target_: permlab.data.SumThreshold
vocab_size: 20
