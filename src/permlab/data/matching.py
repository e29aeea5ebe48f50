"""Finding a schema's columns in another table: a test file, or a file to label."""

from functools import partial

from permlab.data.file_settings import FileSettings
from permlab.data.formats.hints import Precedent
from permlab.data.schema import Roles, Schema
from permlab.data.table import Table, folded


def _matches(table: Table, like: Precedent, wanted: list[int], left_out: int | None = None) -> dict[int, int]:
    """Where `table` has the training table's `wanted` columns: by name, or by place, perhaps without `left_out`."""
    if like.names and table.names and like.names != table.names:
        found = {index: table.find(name, "task.input") for index in wanted if table.named(name := like.names[index])}
        if found or table.width > 1:
            return found
    if table.width == like.width:
        return {index: index for index in wanted if index < len(table.columns)}
    if left_out is not None and table.width == like.width - 1:
        return {index: index - (index > left_out) for index in wanted if index != left_out}
    return {}


def _required(table: Table, like: Precedent, found: dict[int, int], index: int) -> int:
    if index in found:
        return found[index]
    if like.names and table.names:
        raise table.error(f"it has no column {like.names[index]!r}, which training had. It has {table.listing()}.")
    raise table.error(f"it has {table.width} columns, and training had {like.width}. Match them, or set task.input.")


def roles_in_test_file(table: Table, like: Precedent, roles: Roles, settings: FileSettings) -> Roles:
    """Where the steps are all the columns that have no other role, its rows may be longer or shorter."""
    steps, more = roles.inputs[0], table.width - like.width
    found, inputs = _matches(table, like, roles.used), None
    is_wide = settings.input is None and len(steps) > 1 and not settings.is_long
    if is_wide and more and more > -len(steps):
        own = [*steps, *range(steps[-1] + 1, steps[-1] + 1 + more)][: len(steps) + more]
        own_names = (table.names or [])[steps[0] : own[-1] + 1]
        earlier_names = (like.names or [])[steps[0] : steps[-1] + 1]
        if all(folded(this) == folded(that) for this, that in zip(own_names, earlier_names, strict=False)):
            inputs = [own]
            found = {index: index + more * (index > steps[-1]) for index in roles.used} | found
    place = partial(_required, table, like, found)
    single = (None if index is None else place(index) for index in roles._replace(side=None)[2:])
    return Roles(inputs or [list(map(place, each)) for each in roles.inputs], list(map(place, roles.static)), *single)


def roles_in_new_file(table: Table, schema: Schema, with_labels: bool) -> Roles:
    """It may lack the label, the group and one of a pair. The user's settings come before the schema."""
    like, roles, settings = schema.shape, schema.roles, schema.settings
    found = _matches(table, like, roles.used, left_out=None if settings.cuts else roles.label)
    if not found and table.width == len(roles.inputs[0]):  # the input alone
        found = {index: place for place, index in enumerate(roles.inputs[0])}
    place = partial(_required, table, like, found)

    def named(setting: str, trained: list[int]) -> list[int]:
        """The very columns of training keep its order, in whichever they are named."""
        given, known = table.find_all(getattr(settings, setting), f"task.{setting}"), list(map(found.get, trained))
        is_same = bool(table.names) and set(given) == set(known) and (setting == "static" or schema.is_long)
        return list(map(place, trained)) if is_same or not given else given

    if settings.input is not None:
        inputs = [named("input", roles.inputs[0])]
    elif table.declared.input is not None and len(roles.inputs[0]) == 1 and table.names != like.names:
        inputs = [[table.declared.input]]
    else:
        present = [each for each in roles.inputs if found.keys() >= set(each)]
        inputs = [list(map(place, each)) for each in present or roles.inputs]

    def chosen(name: str) -> int | None:
        given, index = getattr(settings, name), getattr(roles, name)
        return table.find(given, f"task.{name}") if given is not None else None if index is None else place(index)

    label, group = (found.get(index) if with_labels and index is not None else None for index in roles[2:4])
    return Roles(inputs, named("static", roles.static), label, group, None, chosen("sequence"), chosen("time"))
