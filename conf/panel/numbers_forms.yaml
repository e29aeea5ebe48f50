name: a linear model on MiniRocket features
input: numbers
sees: everything
features:
  - permlab.verdict.series.distribution
  - permlab.verdict.series.shapes
most_columns: null
min_length: 9  # the length of a MiniRocket kernel
favoured: true
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 0.3, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.RidgeClassifierCV, alphas: [1.0, 10.0, 100.0, 1000.0, 10000.0]}
  - {_target_: sklearn.linear_model.RidgeCV, alphas: [1.0, 10.0, 100.0, 1000.0, 10000.0]}
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 30.0}
