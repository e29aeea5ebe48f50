name: trees on counts
input: tokens
sees: bag
features:
  - permlab.verdict.tokens.counts
  - permlab.verdict.tokens.repeats
most_columns: 300
estimators:
  - {_target_: sklearn.ensemble.ExtraTreesClassifier, n_estimators: 20, min_samples_leaf: 2, max_features: 0.2}
  - {_target_: sklearn.ensemble.ExtraTreesRegressor, n_estimators: 20, min_samples_leaf: 3, max_features: 0.2}
many_classes:
  - {_target_: sklearn.ensemble.ExtraTreesClassifier, n_estimators: 15, min_samples_leaf: 10, max_features: 0.2}
