# The defaults of every run. `permlab train --cfg` prints a run's whole config.
# In each YAML, `_limits_` states the values that a setting allows.
defaults:
  - _self_
  - learner: default
  - optimizer: adamw
  - scheduler: auto
  - loss: auto
  - metrics: null
  - callbacks: null
  - logger: null
  - task: sorted
  - model: transformer
  - pe: none
  - positions: index
  - mask: none
  - pool: mean
  - experiment: null
  - debug: null
  - override hydra/launcher: joblib
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0  # seeds the model's first weights and the order of the batches
output_dir: null  # null means outputs/default, or outputs/NAME with experiment=NAME
init_from: null  # the folder of a finished run, whose weights training starts from
audit: true  # after training, find the reorderings that the model is blind to
probe: false  # after training, test whether an element's position can be read out of each layer
tune: null  # the settings that a report chooses on validation; null means those of the optimizer and the scheduler
margin: null  # the smallest gain in the metric that matters to the verdict; null means the metric's default
_limits_:
  seed: {whole: [0, 4294967295]}
  audit: {one_of: [true, false]}
  probe: {one_of: [true, false]}

data:
  seed: 0  # seeds the generated rows, and the split into training, validation and test
  batch_size: 64
  validation_rows: 256  # this and the next two apply only to synthetic tasks
  test_rows: 4000
  length_rows: 1000  # the test rows for each of task.test_lengths
  _limits_:
    seed: {whole: [0, 4294967295]}
    batch_size: {whole: [1, 65536]}
    validation_rows: {whole: [2, 1000000]}
    test_rows: {whole: [2, 1000000]}
    length_rows: {whole: [2, 1000000]}

trainer:  # +trainer.NAME=... adds any other argument of Lightning's Trainer
  max_steps: 300  # the most optimiser steps
  eval_every: null  # steps between validations; null derives it from max_steps and the size of the data
  patience: null  # stop after this many validations without improvement, and keep the best weights
  monitor: null  # the score for early stopping and for choosing the best run, such as val/f1; null is the task's own
  gradient_clip_val: null
  accumulate_grad_batches: 1
  precision: 32-true
  accelerator: auto
  devices: 1  # or a list of GPUs, such as [0,1], to spread a sweep's runs over them
  threads: 1  # CPU threads for each run; the last digits of a result depend on it
  checkpoint_seconds: 5  # the time between the checkpoints from which a stopped run resumes
  _limits_:
    max_steps: {whole: [1, 100000000]}
    eval_every: {whole: [1, 100000000], one_of: [null]}
    patience: {whole: [1, 10000], one_of: [null]}
    gradient_clip_val: {number: [1.0e-9, 1.0e+9], one_of: [null]}
    accumulate_grad_batches: {whole: [1, 65536]}
    precision: {one_of: [32-true, 64-true, bf16-mixed, 16-mixed, 32, 64, bf16, 16]}
    accelerator: {one_of: [auto, cpu, gpu, cuda, mps]}
    threads: {whole: [1, 1024]}
    checkpoint_seconds: {number: [0, 1.0e+9]}

optimizer:
  lr: ${oc.select:task._lr_,0.01}  # the task's suggestion, or 0.01; a rate in the optimizer's own YAML overrides both
  warmup: 0.05  # the share of max_steps over which the learning rate rises
  _limits_:
    lr: {number: [0, 1.0e+30]}
    warmup: {number: [0, 1]}
