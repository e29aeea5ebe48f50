name: trees on values by position
input: numbers
sees: everything
features:
  - permlab.verdict.series.distribution
  - permlab.verdict.series.ends
  - permlab.verdict.series.steps
  - permlab.verdict.series.places
most_columns: 300
estimators:
  - {_target_: sklearn.ensemble.ExtraTreesClassifier, n_estimators: 20, min_samples_leaf: 2, max_features: sqrt}
  - {_target_: sklearn.ensemble.ExtraTreesRegressor, n_estimators: 20, min_samples_leaf: 3, max_features: 0.2}
many_classes:
  - {_target_: sklearn.ensemble.ExtraTreesClassifier, n_estimators: 15, min_samples_leaf: 10, max_features: 0.2}
