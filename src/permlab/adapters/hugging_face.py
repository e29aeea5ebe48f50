"""The adapter of a Hugging Face model or pipeline."""

from typing import Any

import numpy as np

from permlab.adapters.adapter import Adapter
from permlab.errors import TooLongError


def is_pipeline(model: Any, kind: str = "Pipeline") -> bool:
    """By its class, since one that was built by hand has an empty `task`."""
    return any(each.__module__.startswith("transformers.") and each.__name__ == kind for each in type(model).__mro__)


class PretrainedModel(Adapter):
    """Its config names its classes."""

    def __init__(self, model: Any, config: Any) -> None:
        super().__init__(model)
        self.gives, names = "logits", config.id2label or {}
        self.classes = [names[number] for number in sorted(names)] if len(names) > 1 else None


class Pipeline(PretrainedModel):
    """One that classifies texts gives every class's score, whatever its `top_k`."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline, pipeline.model.config)
        self._tokenizer, self._classifies = pipeline.tokenizer, is_pipeline(pipeline, "TextClassificationPipeline")
        own = [getattr(self._tokenizer, f"{role}_token", None) for role in ("bos", "cls", "eos", "sep")]
        self.separators = [*self.separators, *filter(None, own)]
        pads = getattr(self._tokenizer, "pad_token", None), getattr(pipeline.model.config, "pad_token_id", None)
        self._can_pad = None not in pads
        self.classes = self.classes if self._classifies else None
        self.gives = None if not self._classifies else "scores" if self.classes else "amounts"

    def predict(self, rows: Any) -> Any:
        if self._tokenizer is None or isinstance(rows, str | dict):
            return self.model(rows)
        rows = rows if isinstance(rows, list) else np.ravel(rows).tolist()
        try:
            every_class = {"top_k": None} if self._classifies else {}
            answers = self.model(rows, batch_size=len(rows) if self._can_pad else 1, **every_class)
        except (RuntimeError, IndexError, ValueError):
            self._refuse_long(rows)
            raise
        if not self._classifies:
            return answers
        by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
        return np.array([[scores[name] for name in self.classes or scores] for scores in by_label])

    def _refuse_long(self, rows: list[Any]) -> None:
        config = self.model.model.config
        limit = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", np.inf))
        for row in rows:
            count = len((self._tokenizer(**row) if isinstance(row, dict) else self._tokenizer(row))["input_ids"])
            if count > limit > 0:
                raise TooLongError(
                    f"the text {row!s:.40}... has {count:,} tokens, and the model takes {limit:,}. Shorten it: with "
                    "truncation, words would be shuffled out of the model's sight"
                )
