name: a linear model of the change from the last value
input: numbers
sees: everything
relative_to: last
features:
  - permlab.verdict.series.distribution
  - permlab.verdict.series.ends
  - permlab.verdict.series.steps
  - permlab.verdict.series.places
most_columns: null
estimators:
  - {_target_: sklearn.linear_model.Ridge, alpha: 1.0}
  - {_target_: sklearn.linear_model.Ridge, alpha: 300.0}
  - _target_: sklearn.pipeline.make_pipeline
    _args_: [{_target_: permlab.verdict.Screening}, {_target_: sklearn.linear_model.Ridge}]
