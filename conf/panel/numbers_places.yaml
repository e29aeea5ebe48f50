name: a linear model on values by position
input: numbers
sees: everything
features:
  - permlab.verdict.series.distribution
  - permlab.verdict.series.places
  - permlab.verdict.series.lags
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 0.1, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.Ridge, alpha: 1.0}
  - {_target_: sklearn.linear_model.Ridge, alpha: 50.0}
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.LogisticRegression, tol: 0.001, max_iter: 40}]
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.Ridge}]
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 30.0}
