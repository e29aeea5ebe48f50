name: a linear model of the change from the mean
input: numbers
sees: bag
relative_to: mean
features:
  - permlab.verdict.series.distribution
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.Ridge, alpha: 1.0}
  - {_target_: sklearn.linear_model.Ridge, alpha: 300.0}
  - {_target_: sklearn.dummy.DummyRegressor, strategy: median}
