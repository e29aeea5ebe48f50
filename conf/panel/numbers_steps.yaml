name: a linear model on changes between neighbours
input: numbers
sees: neighbours
features:
  - permlab.verdict.series.distribution
  - permlab.verdict.series.ends
  - permlab.verdict.series.steps
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 1.0, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.Ridge, alpha: 1.0}
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.LogisticRegression, tol: 0.001, max_iter: 40}]
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.Ridge}]
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 30.0}
