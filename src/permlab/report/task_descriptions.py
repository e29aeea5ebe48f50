"""What a task is, for a reader who did not run it."""

from permlab.report.cells import Cell


def about_task(cells: list[Cell]) -> str:
    """In the task's own words, or else from its settings. Code stands between backticks."""
    first = cells[0]
    if own_words := next((run.result.about for cell in cells for run in cell.runs if run.result.about), None):
        return own_words
    each = "each element of a sequence" if first.objective.symmetry == "equivariant" else "each sequence"
    what = "what comes next" if first.settings.get("task.next") else "a class" if first.sign > 0 else "an amount"
    column = "" if first.settings.get("task.label") is None else f", as given in `{first.value('task.label')}`,"
    if first.settings.get("task.path"):
        return f"Predict {what}{column} for {each} in `{first.value('task.path')}`."
    return f"Predict {what} for {each} of the task `{first.value('task')}`."
