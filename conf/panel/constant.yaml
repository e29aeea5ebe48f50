name: the best constant answer
sees: nothing
most_columns: null
estimators:
  - {_target_: sklearn.dummy.DummyClassifier}
  - {_target_: sklearn.dummy.DummyRegressor, strategy: median}
  - {_target_: sklearn.dummy.DummyRegressor, strategy: mean}
