name: a linear model on what comes before what
input: tokens
sees: everything
features:
  - permlab.verdict.tokens.counts
  - permlab.verdict.tokens.repeats
  - permlab.verdict.tokens.precedence
  - permlab.verdict.tokens.overtaking
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 0.2, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.Ridge, alpha: 10.0}
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.LogisticRegression, tol: 0.001, max_iter: 40}]
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.Ridge}]
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 30.0}
