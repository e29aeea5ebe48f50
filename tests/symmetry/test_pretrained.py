import pytest
import torch

import permlab

pytestmark = pytest.mark.models


def pretrained(name, texts):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return transformers.AutoModel.from_pretrained(name), tokenizer(texts, padding=len(texts) > 1, return_tensors="pt")


def test_distilbert_sees_order_through_its_table_alone():
    model, example = pretrained("distilbert/distilbert-base-uncased", ["the dog saw me in the park", "hello there"])
    report = permlab.audit(model, example)
    assert (report.kind, report.group.name, report.broken_at, report.faults) == (
        "equivariant",
        "trivial",
        "embeddings",
        [],
    )
    torch.nn.init.zeros_(model.embeddings.position_embeddings.weight)
    report = permlab.audit(model, example)
    assert (report.group.name, report.decided, report.faults) == ("all", True, [])


def test_distilgpt2_sees_order_through_its_mask():
    model, example = pretrained("distilbert/distilgpt2", ["the dog saw me in the park last night"])
    torch.nn.init.zeros_(model.wpe.weight)
    report = permlab.audit(model, example)
    assert (report.group.name, report.broken_at, report.faults) == ("trivial", "h.0.attn", [])
