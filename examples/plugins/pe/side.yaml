_target_: side.SideBias
