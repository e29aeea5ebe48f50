# @package _global_
positions:
  _target_: permlab.nn.GridPositions
  grid: ${task.grid}
task:
  grid: ???  # [height, width] of the grid, which each row lists line by line
  _for_positions_: [grid]  # task.grid is passed to the positions, and not to the task
