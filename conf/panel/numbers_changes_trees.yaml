name: trees of the change from the last value
input: numbers
sees: everything
relative_to: last
features:
  - permlab.verdict.series.ends
  - permlab.verdict.series.latest
estimators:
  - {_target_: sklearn.ensemble.HistGradientBoostingRegressor, loss: absolute_error, max_iter: 40, max_leaf_nodes: 15, max_bins: 63}
