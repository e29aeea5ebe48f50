defaults:
  - _self_
  - task: sorted
  - model: transformer
  - pe: none
  - positions: index
  - mask: none
  - pool: mean
  - experiment: null
  - override hydra/launcher: joblib
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0  # the model's and the batch order's seed
output_dir: null  # outputs/<experiment, or "default">
probe: false  # read position out of each layer after training

data:
  seed: 0  # fixes the rows and the split
  batch_size: 64
  validation_rows: 256  # this and the next two apply to synthetic tasks
  test_rows: 4000
  length_rows: 1000  # for each of task.test_lengths

trainer:
  max_steps: 300
  eval_every: null  # steps between validations; by default it follows from the budget and the data
  patience: null  # stop after this many validations without a gain, and keep the best weights
  gradient_clip_val: null
  accelerator: auto
  devices: 1  # or [2] for the GPU with that index
  threads: 1  # per run; the last digits of a result depend on it
  checkpoint_seconds: 5

optimizer:
  lr: 0.01
  betas: [0.8, 0.98]
  weight_decay: 0.0
  warmup: 0.05  # share of max_steps
