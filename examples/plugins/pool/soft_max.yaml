_target_: soft_max.soft_max_pool
