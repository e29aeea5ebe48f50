# @package _global_
# A character-level language model on the text file in task.path.
task:
  _target_: permlab.data.Text
  _ignores_: [pool]
  path: ???
  length: 64  # the context length, in characters
  test_lengths: []
  encoding: auto
  _limits_:
    path: {file: true}
    length: {whole: [2, 8192]}
    test_lengths: {whole: [2, 8192], count: [0, 100]}
data:
  batch_size: 16
trainer:
  max_steps: 1000
  gradient_clip_val: 1.0
