_target_: consistency.Consistency
weight: 1.0
