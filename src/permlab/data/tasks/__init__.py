"""The tasks that `task=` can name, and the base classes for tasks of your own."""
