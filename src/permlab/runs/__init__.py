"""A run's plan, its folder and its result, and the plug-ins that it imports. Nothing here imports torch."""
