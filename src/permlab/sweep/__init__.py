"""From a command line to finished runs. Nothing here imports torch."""
