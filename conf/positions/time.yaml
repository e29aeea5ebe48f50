_target_: permlab.nn.TimePositions
_coordinates_: time  # the task must supply each element's time
