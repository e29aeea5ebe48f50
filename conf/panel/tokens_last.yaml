# The effect of a rare last token gets lost among the many columns of the other learners.
name: a table of the last element
input: tokens
sees: ends
features:
  - permlab.verdict.tokens.last
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 10.0, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.Ridge, alpha: 0.3}
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 1.0}
