"""Long rows: a training step against a plain fused model, and the time and memory of every scheme.

Each scheme's training and testing have a process of their own. Name schemes to measure only those.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from permlab import Spec
from permlab.sweep.planning import plan_sweep
from permlab.training.model_builder import build_predictor

WIDTH, HEADS, LAYERS, IDS, ELEMENTS = 64, 4, 2, 64, 4096  # a step has that many elements, whatever the length
WITH_A_TWIN = ["none", "sinusoidal", "learned", "rope"]
OTHERS = "xpos pope convolution alibi t5 kerple mlp_bias fire fox shaw transformer_xl cope stick_breaking".split()  # noqa: SIM905


class Plain(nn.Module):
    """As one would write it without permlab, with the tables of sines made once."""

    def __init__(self, pe: str, length: int, causal: bool) -> None:
        super().__init__()
        self.embedding, self.head, self.causal = nn.Embedding(IDS, WIDTH), nn.Linear(WIDTH, IDS), causal
        self.layers = nn.ModuleList()
        for _ in range(LAYERS):
            attention = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            feedforward = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH))
            self.layers.append(nn.ModuleList([*attention, nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH), feedforward]))

        def waves(width: int) -> Tensor:
            angles = torch.arange(length)[:, None] * 1e4 ** -(torch.arange(0, width, 2) / width)
            return torch.polar(torch.ones_like(angles), angles)

        tables = {"learned": nn.Parameter(torch.randn(length, WIDTH)), "sinusoidal": waves(WIDTH).view(torch.float32)}
        self.table, self.turns = tables.get(pe, 0), waves(WIDTH // HEADS) if pe == "rope" else None

    def turn(self, values: Tensor) -> Tensor:
        if self.turns is None:
            return values
        return torch.view_as_real(torch.view_as_complex(values.unflatten(-1, (-1, 2))) * self.turns).flatten(-2)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.embedding(inputs) + self.table
        for project, output, first_norm, second_norm, feedforward in self.layers:
            query, key, value = project(hidden).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            attended = scaled_dot_product_attention(self.turn(query), self.turn(key), value, is_causal=self.causal)
            hidden = first_norm(hidden + output(attended.transpose(1, 2).flatten(2)))
            hidden = second_norm(hidden + feedforward(hidden))
        return self.head(hidden)


def ours(pe: str, length: int, causal: bool) -> nn.Module:
    lines = [f"pe={pe}", f"mask={'causal' if causal else 'none'}", f"model.width={WIDTH}", f"model.layers={LAYERS}"]
    spec = Spec(outputs=IDS, max_length=length, vocab_size=IDS, per_element=True)
    return build_predictor(plan_sweep(lines, None).plans[0].config, spec)


def x_transformers(length: int, flash: bool) -> nn.Module:
    """The same sizes with ALiBi."""
    from x_transformers import Decoder, TransformerWrapper

    sizes = {"dim": WIDTH, "depth": LAYERS, "heads": HEADS, "attn_dim_head": WIDTH // HEADS, "ff_mult": 2}
    layers = Decoder(**sizes, alibi_pos_bias=True, attn_flash=flash)
    return TransformerWrapper(num_tokens=IDS, max_seq_len=length, use_abs_pos_emb=False, attn_layers=layers)


def training_step(model: nn.Module, length: int, rows: int) -> Callable[[], None]:
    inputs, optimizer = torch.randint(IDS, (rows, length)), torch.optim.AdamW(model.parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        cross_entropy(model(inputs).flatten(0, 1), inputs.flatten()).backward()
        optimizer.step()

    return step


def seconds(works: list[Callable[[], object]], repeats: int) -> list[float]:
    """The least of each, taken in turns."""
    times = [[] for _ in works]
    for _ in range(repeats):
        for work, taken in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def peak_megabytes() -> float:
    """On Linux. `getrusage` would count the parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10


def alone(pe: str, stage: str, lengths: list[int]) -> list[list[float]]:
    """For one causal row of each length, rising: the seconds, the peak megabytes, and those beyond a short row's."""
    model, found = ours(pe, max(lengths), causal=True), []
    for length in (40, *lengths):
        test = partial(torch.no_grad()(model), torch.randint(IDS, (1, length)))
        taken = seconds([training_step(model, length, 1) if stage == "train" else test], 2 if length == 4096 else 1)
        found.append([*taken, peak_megabytes()])
    return [[taken, peak, peak - found[0][1]] for taken, peak in found[1:]]


def in_a_process(*arguments: object) -> list[list[float]]:
    command = [sys.executable, __file__, "--alone", json.dumps(arguments)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def against_rope_and_x_transformers() -> None:
    models = {pe: ours(pe, 4096, causal=True) for pe in ("rope", "alibi", "fox")}
    if find_spec("x_transformers"):
        models["alibi in x-transformers"] = x_transformers(4096, flash=False)
        models["alibi in x-transformers, with attn_flash"] = x_transformers(4096, flash=True)
    times = seconds([training_step(model, 4096, 1) for model in models.values()], 7)
    for name, taken in zip(models, times, strict=True):
        print(f"{name}: {taken:.3f} s, {taken / times[0]:.2f} of RoPE's, {taken / times[1]:.2f} of ALiBi's", flush=True)


def main(schemes: list[str]) -> None:
    against_rope_and_x_transformers()
    for pe in (each for each in schemes if each in WITH_A_TWIN):
        ratios = []
        for length, causal in ((1024, False), (1024, True), (4096, False), (4096, True)):
            models = ours(pe, length, causal), Plain(pe, length, causal)
            own, plain = seconds([training_step(model, length, ELEMENTS // length) for model in models], 7)
            ratios.append(f"{length}{' causal' * causal}: {own * 1e3:.0f} ms, {own / plain:.2f} of plain")
        print(f"{pe}: {'; '.join(ratios)}", flush=True)
    print("pe | step at 4,096 | its extra MB | test at 4,096 | its peak MB | extra MB of a test at 1,024, 4,096, 8,192")
    for pe in schemes:
        (step,), tests = in_a_process(pe, "train", [4096]), in_a_process(pe, "test", [1024, 4096, 8192])
        extras = ", ".join(f"{test[2]:.0f}" for test in tests)
        print(
            f"{pe} | {step[0]:.2f} s | {step[2]:.0f} | {tests[1][0]:.2f} s | {tests[1][1]:.0f} | {extras}", flush=True
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        print(json.dumps(alone(*json.loads(sys.argv[2]))))
    else:
        main(sys.argv[1:] or [*WITH_A_TWIN, *OTHERS])
