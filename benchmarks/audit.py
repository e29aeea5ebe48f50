"""What an audit costs: against training, and as rows grow."""

import json
import resource
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch

import permlab
from permlab import nn
from permlab.cli import main

torch.set_num_threads(1)
for pe in ("none", "learned", "alibi"):
    with tempfile.TemporaryDirectory() as folder:
        with redirect_stdout(None):
            main(["train", f"pe={pe}", f"output_dir={folder}", "trainer.accelerator=cpu"])
        (file,) = Path(folder).glob("*/result.json")
        training, model = json.loads(file.read_bytes())["training"]["seconds"], permlab.load(file.parent)
    start = time.perf_counter()
    permlab.audit(model, torch.randint(20, (32, 10)))
    print(f"pe={pe}: the audit takes {(time.perf_counter() - start) / training:.3f} of the training time")

for name, parts in {
    "none": {},
    "rope": {"pe": nn.Rope(32, 4)},
    "alibi": {"pe": nn.Alibi()},
    "causal": {"mask": nn.causal_mask},
}.items():
    for length in (128, 256, 512):
        spec = permlab.Spec(outputs=2, max_length=length, vocab_size=20)
        start = time.perf_counter()
        report = permlab.audit(nn.Predictor(nn.Transformer(spec, **parts), spec), torch.randint(20, (2, length)))
        print(
            f"{name} at {length}: {report.group.name}, {report.forward_passes} forward passes, "
            f"{time.perf_counter() - start:.1f} s"
        )
print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MB")
