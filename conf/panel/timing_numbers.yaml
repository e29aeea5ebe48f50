name: trees on gaps in time
input: numbers
sees: timing
features:
  - permlab.verdict.series.distribution
  - permlab.verdict.series.ends
  - permlab.verdict.timing.gaps
most_columns: 300
estimators:
  - {_target_: sklearn.ensemble.ExtraTreesClassifier, n_estimators: 20, min_samples_leaf: 5, max_features: 0.2}
  - {_target_: sklearn.ensemble.ExtraTreesRegressor, n_estimators: 20, min_samples_leaf: 5, max_features: 0.2}
many_classes:
  - {_target_: sklearn.ensemble.ExtraTreesClassifier, n_estimators: 15, min_samples_leaf: 10, max_features: 0.2}
