_target_: permlab.nn.HardAlibi
_ignores_: [positions]
local_heads: null  # the heads that see only recent elements; null means half of them
_limits_:
  local_heads: {whole: [0, 256], one_of: [null]}
