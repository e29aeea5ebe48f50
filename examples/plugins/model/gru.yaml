_target_: gru.GRU
width: 32
