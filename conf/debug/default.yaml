# @package _global_
# Names the line of code behind a NaN. Like every debug option, it trains in the foreground and stores no result.
trainer:
  detect_anomaly: true
