defaults: [shared/drawn, _self_]
_target_: permlab.data.Direction
vocab_size: 20
