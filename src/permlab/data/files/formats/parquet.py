"""Parquet, with what pandas and Hugging Face note in it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from permlab.data.files.formats.memory import index_columns
from permlab.data.files.frames import Source, frame_of_columns
from permlab.data.lines import check_size


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with path.open("rb") as file:
        facts = parquet.read_metadata(file)
        parts = list(map(facts.row_group, range(facts.num_row_groups)))
        values = sum(part.column(index).num_values for part in parts for index in range(part.num_columns))
        check_size(facts.num_rows, values, sum(part.total_byte_size for part in parts))
        cells = pd.read_parquet(file, to_pandas_kwargs={"integer_object_nulls": True})
    schema = facts.schema.to_arrow_schema()
    for field in schema:
        if isinstance(field.type, pa.FixedShapeTensorType):  # pandas flattens them
            cells[field.name] = cells[field.name].map(lambda cell, to=field.type.shape: cell.reshape(to), "ignore")

    levels = index_columns(cells)
    columns = [*cells.items(), *levels]
    source = Source([str(name) for name, _ in columns], "Parquet", "row")
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        source.meanings = {name: _names_of_numbers(feature) for name, feature in features.items()}
    arrays = (each.dt.start_time.array if each.dtype.name.startswith("period") else each.array for _, each in columns)
    frame = frame_of_columns(arrays, range(1, 1 + len(cells)), source)
    source.levels = frame.columns[cells.shape[1] :].tolist()
    source.row_names = next(iter(source.levels), None)
    return frame


def _names_of_numbers(feature: Any) -> dict[str, str]:
    """What the numbers of a ClassLabel, or of a list of them, stand for."""
    if isinstance(feature, list) and feature:
        return _names_of_numbers(feature[0])
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") != "ClassLabel":
        return _names_of_numbers(feature.get("feature"))
    return {str(number): str(name) for number, name in enumerate(["", *feature["names"]], -1)}
