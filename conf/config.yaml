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

seed: 0  # the model's and the batch order's seed
output_dir: null  # outputs/<experiment, or "default">
init_from: null  # a run's folder, whose weights training starts from
audit: true  # find the reorderings that the trained model cannot see
probe: false  # read position out of each layer after training
tune: null  # the settings that a report chooses on validation; by default those of the optimizer and the scheduler
margin: null  # the smallest gain that matters to a verdict, in its metric
_limits_:
  seed: {whole: [0, 4294967295]}
  audit: {one_of: [true, false]}
  probe: {one_of: [true, false]}

data:
  seed: 0  # fixes the rows and the split
  batch_size: 64
  validation_rows: 256  # this and the next two apply to synthetic tasks
  test_rows: 4000
  length_rows: 1000  # for each of task.test_lengths
  _limits_:
    seed: {whole: [0, 4294967295]}
    batch_size: {whole: [1, 65536]}
    validation_rows: {whole: [2, 1000000]}
    test_rows: {whole: [2, 1000000]}
    length_rows: {whole: [2, 1000000]}

trainer:  # +trainer.NAME=... adds any other argument of Lightning's Trainer
  max_steps: 300
  eval_every: null  # steps between validations; by default it follows from the budget and the data
  patience: null  # stop after this many validations without a gain, and keep the best weights
  monitor: null  # the score that patience watches and that chooses the best run, such as val/f1
  gradient_clip_val: null
  accumulate_grad_batches: 1
  precision: 32-true
  accelerator: auto
  devices: 1  # or GPUs by their indices, such as [0,1]: runs are spread over them
  threads: 1  # per run; the last digits of a result depend on it
  checkpoint_seconds: 5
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
  lr: ${oc.select:task._lr_,0.01}  # a task may suggest a rate; one in the optimizer's own YAML wins
  warmup: 0.05  # share of max_steps; it goes to the scheduler
  _limits_:
    lr: {number: [0, 1.0e+30]}
    warmup: {number: [0, 1]}
