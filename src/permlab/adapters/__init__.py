"""How to call a user's model, and what moves, stays or pads in its input. The audit and the shuffle test share it."""
