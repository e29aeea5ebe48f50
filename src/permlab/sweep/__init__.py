"""From a command line to finished runs.

`planning.plan_sweep` turns overrides into the plans of the runs, and `running.run_sweep` trains those that are not
finished. Neither imports torch in the caller's process, unless a run trains there.
"""
