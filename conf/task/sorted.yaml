defaults: [shared/drawn, _self_]
_target_: permlab.data.Sorted
vocab_size: 20
