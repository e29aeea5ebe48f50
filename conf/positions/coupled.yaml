_target_: permlab.nn.CoupledPositions
_coordinates_: coupled  # the task must supply each element's coupled position
_radius_: 2  # tokens that belong together are at most this far apart; experiment=coupling uses it as mask.radius
