name: a linear model on positions
input: tokens
sees: everything
features:
  - permlab.verdict.tokens.counts
  - permlab.verdict.tokens.repeats
  - permlab.verdict.tokens.places
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 1.0, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.Ridge, alpha: 1.0}
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 30.0}
