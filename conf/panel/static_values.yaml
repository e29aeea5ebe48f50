# Every learner gets the static values. These get nothing else, so that other features cannot drown them out.
name: the static values alone
input: static
sees: bag
estimators:
  - {_target_: sklearn.linear_model.LogisticRegression, C: 10.0, tol: 0.001, max_iter: 40}
  - {_target_: sklearn.linear_model.Ridge, alpha: 1.0}
  - {_target_: sklearn.ensemble.RandomForestClassifier, n_estimators: 30, min_samples_leaf: 3, max_features: 0.6}
  - {_target_: sklearn.ensemble.RandomForestRegressor, n_estimators: 30, min_samples_leaf: 3, max_features: 0.6}
many_classes:
  - {_target_: sklearn.linear_model.RidgeClassifier, alpha: 1.0}
