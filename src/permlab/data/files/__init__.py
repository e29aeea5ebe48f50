"""Turning a file, or data in memory, into rows.

`reading.read_file` gives a DataFrame of cells, `inference.infer_schema` decides what its columns mean, and
`examples.build_examples` applies that schema. `dataset.build_dataset` runs the last two steps for a task's files.
"""
