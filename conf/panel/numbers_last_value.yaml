name: the last value
input: numbers
sees: ends
relative_to: last
features:
  - permlab.verdict.series.ends
estimators:
  - {_target_: sklearn.dummy.DummyRegressor, strategy: constant, constant: 0.0}
