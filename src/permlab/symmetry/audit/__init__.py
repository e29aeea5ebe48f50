"""The audit, which finds the reorderings that a model cannot see. Start reading at `Examination.run`."""
