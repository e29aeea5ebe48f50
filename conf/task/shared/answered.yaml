# @package _global_
# Shared by the tasks whose rows end in blanks for the answer, as in `7 2 9 _ _ _`.
defaults: [drawn, _self_]
task:
  _ignores_: [pool]
  min_length: 1
  vocab_size: 10
  answer: slots  # slots leaves the blanks empty; fed fills them with the answer so far
  _limits_:
    answer: {one_of: [slots, fed]}
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
