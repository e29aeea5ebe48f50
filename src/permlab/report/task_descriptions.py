"""What a task is, for a reader who did not run it."""

from permlab.report.cells import Cell

# Release 1.0.0 stored no description with its runs.
_OF_THE_FIRST_RELEASE = {
    "permlab.data.Sorted": "Is the row sorted, or a shuffle of a sorted row?",
    "permlab.data.Direction": "Is the row ascending or descending?",
    "permlab.data.SortedHard": "Is the row sorted, or is one adjacent pair swapped?",
    "permlab.data.SumThreshold": "Is the row's sum above its expected value?",
    "permlab.data.Parity": "Is the row's sum odd?",
    "permlab.data.MaxValue": "What is the largest of a set of reals from 0 to 100?",
    "permlab.data.Shapes": "Do these 3-D points lie on a sphere, a cylinder, two planes or a hyperboloid?",
}


def about_task(cells: list[Cell]) -> str:
    """In the task's own words, or else from its settings. Code stands between backticks."""
    first = cells[0]
    if own_words := next((run.result.about for cell in cells for run in cell.runs if run.result.about), None):
        return own_words
    target = first.runs[0].result.plan.config.get("task", {}).get("_target_")
    if target in _OF_THE_FIRST_RELEASE:
        return _OF_THE_FIRST_RELEASE[target]
    each = "each element of a sequence" if first.objective.symmetry == "equivariant" else "each sequence"
    what = "what comes next" if first.settings.get("task.next") else "a class" if first.sign > 0 else "an amount"
    column = "" if first.settings.get("task.label") is None else f", as given in `{first.value('task.label')}`,"
    if first.settings.get("task.path"):
        return f"Predict {what}{column} for {each} in `{first.value('task.path')}`."
    return f"Predict {what} for {each} of the task `{first.value('task')}`."
