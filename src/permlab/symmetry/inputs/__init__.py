"""What moves, stays or pads in a model's input. It follows from names, shapes and values, with no call of the model."""
