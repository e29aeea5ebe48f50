"""How to call a model. Each library that has conventions of its own has one adapter."""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from permlab.data.files.tokens import SEPARATOR
from permlab.data.rows import Rows
from permlab.errors import SettingError, TooLongError
from permlab.symmetry.inputs.elements import Elements, Options
from permlab.symmetry.inputs.items import DataRows, Items, is_list_of_items


class Adapter:
    """How to call a model, and what may move in its input. Pass it to `audit` or `shuffle_test` in place of the model.

    A subclass may override `predict`, `elements` or both, and set the attributes.

    Args:
        model: Any object. By default it is called with each batch.

    Attributes:
        classes: The label of each score.
        gives: "amounts" for regression values, "logits", "scores", or "choices" for scores that are followed by the
            index of the chosen class.
        output: The default for the shuffle test's `output=`.
        separators: The tokens that stay in texts and lists.

    Example:
        >>> class Sentences(permlab.Adapter):
        ...     def predict(self, texts):
        ...         return [self.model(text) for text in texts]
        >>> permlab.audit(Sentences(len), ["the dog saw me"]).sees_order
        False
    """

    classes: Sequence[Any] | None = None
    gives: str | None = None
    output: str | None = None
    separators: Sequence[Any] = ("[CLS]", "[SEP]", "<s>", "</s>", "<cls>", SEPARATOR)
    fields: Sequence[Sequence[str]] = ()  # for encoded `Rows`: each field's tokens, by their ids

    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        """Return the outputs for a batch."""
        return self.model(*arguments, **keywords)

    def elements(self, example: Any, options: Options) -> Elements:
        """Return what may move in `example`. `options` holds the caller's `axes=`, `pad=` and so on."""
        separators = self.separators if options.separators is None else options.separators
        if isinstance(example, Rows):
            options.refuse_all_but("Rows", "separators")
            return DataRows(example, separators, self.fields)
        if is_list_of_items(example):
            return Items(example, options, separators)
        if options.field is not None:
            raise SettingError("field= is for rows that are dicts: pass a list that has one dict for each row.")
        from permlab.symmetry.inputs.tensors import Tensors  # it needs torch, which texts do without

        return Tensors(example, options, self.modules)

    @property
    def modules(self) -> list[Any]:
        """The torch modules behind the model."""
        return modules_behind(self.model)

    @property
    def name(self) -> str:
        """What reports call the model."""
        model = getattr(self.model, "__self__", self.model)
        return getattr(model, "name_or_path", "") or getattr(model, "__name__", type(model).__name__)


class PretrainedModel(Adapter):
    """A Hugging Face model, whose config names its classes."""

    def __init__(self, model: Any, pretrained: Any) -> None:
        super().__init__(model)
        self.gives = "logits"
        labels = pretrained.config.id2label or {}
        if type(pretrained).__name__.endswith("ForMultipleChoice"):
            self.output = "choice"
        elif len(labels) > 1:
            self.classes = [labels[index] for index in sorted(labels)]


class Pipeline(PretrainedModel):
    """A Hugging Face pipeline. One that classifies texts gives every class's score, whatever its `top_k`."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline, pipeline.model)
        self._tokenizer = pipeline.tokenizer
        self._config = pipeline.model.config
        self._classifies = _is_pipeline(pipeline, "TextClassificationPipeline")
        special = [getattr(self._tokenizer, f"{role}_token", None) for role in ("bos", "cls", "eos", "sep")]
        self.separators = [*self.separators, *filter(None, special)]
        self.gives = "scores" if self.classes else "amounts"
        if not self._classifies:
            self.classes = self.gives = None

    @property
    def name(self) -> str:
        return self._config.name_or_path or super().name

    def predict(self, rows: Any) -> Any:
        if self._tokenizer is None or isinstance(rows, str | dict):
            return self.model(rows)
        rows = rows if isinstance(rows, list) else np.ravel(rows).tolist()
        can_pad = None not in (self._tokenizer.pad_token, getattr(self._config, "pad_token_id", None))
        every_class = {"top_k": None} if self._classifies else {}
        try:
            answers = self.model(rows, batch_size=len(rows) if can_pad else 1, **every_class)
        except (RuntimeError, IndexError, ValueError):
            self._refuse_long(rows)
            raise
        if not self._classifies:
            return answers
        by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
        return np.array([[scores[name] for name in self.classes or scores] for scores in by_label])

    def _refuse_long(self, rows: list[Any]) -> None:
        limit = min(self._tokenizer.model_max_length, getattr(self._config, "max_position_embeddings", np.inf))
        for row in rows:
            encoded = self._tokenizer(**row) if isinstance(row, dict) else self._tokenizer(row)
            count = len(encoded["input_ids"])
            if count > limit > 0:
                raise TooLongError(
                    f"the text {row!s:.40}... has {count:,} tokens, and the model takes {limit:,}. Shorten it: with "
                    "truncation, words would be shuffled out of the model's sight"
                )


class Estimator(Adapter):
    """A scikit-learn estimator or one of its methods.

    A classifier gives its scores and then its own prediction, which need not be the class with the highest score.
    """

    def __init__(self, estimator: Any, method: Any) -> None:
        super().__init__(method)
        self._scores = None
        if hasattr(estimator, "__sklearn_tags__") and estimator.__sklearn_tags__().estimator_type == "regressor":
            self.gives = "amounts"
        elif hasattr(estimator, "classes_"):
            self.classes = np.asarray(estimator.classes_, object).tolist()
            self._scores = _scoring_method(estimator) if method.__name__ == "predict" else None
            self.gives = "choices" if self._scores else None

    def predict(self, rows: Any) -> Any:
        answers = self.model(rows)
        if self._scores:
            index_of = {label: index for index, label in enumerate(self.classes or ())}
            predicted = [index_of[label] for label in np.ravel(answers).tolist()]
            return np.column_stack([_by_class(self._scores(rows)), predicted])
        return _by_class(answers) if self.classes and self.model.__name__ == "decision_function" else answers


def _scoring_method(classifier: Any) -> Any:
    """The method that gives a score for each class, or None."""
    settings = classifier.get_params() if hasattr(classifier, "get_params") else {}
    scores_pairs = "ovo" in [value for name, value in settings.items() if name.endswith("decision_function_shape")]
    decision = None if scores_pairs else getattr(classifier, "decision_function", None)
    return getattr(classifier, "predict_proba", decision)


def _by_class(scores: np.ndarray) -> np.ndarray:
    """A decision between two classes is one number, which favours the second from 0 on."""
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores


class TrainedRun(Adapter):
    """A model that permlab has trained. It takes tensors or, given the run's `encoding`, encoded `Rows`."""

    def __init__(self, model: Any, encoding: Mapping[str, Any] | None = None) -> None:
        super().__init__(model)
        self.gives = "amounts" if model.spec.regression else "logits"
        self.output = "value" if model.spec.regression else "classes"
        if encoding:
            self.classes = encoding["classes"]
            self.fields = [["(unknown)", *field] for field in encoding["vocabulary"] or []]

    def predict(self, inputs: Any, valid: Any = None) -> Any:
        import torch

        from permlab.data.encoding import batch_of

        if not isinstance(inputs, Rows):
            return self.model(inputs, valid)
        batch = batch_of(replace(inputs, targets=np.zeros(len(inputs))), np.arange(len(inputs)))
        return torch.cat([self.model(part.inputs, part.valid) for part in batch.passes()])


def adapter_for(model: Any) -> Adapter:
    owner = getattr(model, "__self__", model)
    if isinstance(model, Adapter):
        return model
    if _is_pipeline(owner):
        return Pipeline(owner)
    if hasattr(getattr(owner, "config", None), "id2label") and callable(model):
        return PretrainedModel(model, owner)
    if type(model).__module__ == "permlab.nn.predictor":
        return TrainedRun(model)
    if hasattr(owner, "predict") and not is_module(owner):
        return Estimator(owner, model.predict if owner is model else model)
    if not callable(model):
        raise SettingError(
            f"The model is a {type(model).__name__}: pass a function, a module, an estimator that predicts, "
            "or a method such as its transform."
        )
    return Adapter(model)


def _is_pipeline(model: Any, kind: str = "Pipeline") -> bool:
    """By its class, since a pipeline that was built by hand has an empty `task`."""
    return any(each.__module__.startswith("transformers.") and each.__name__ == kind for each in type(model).__mro__)


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def modules_behind(model: Any) -> list[Any]:
    """The module itself, a method's owner, or the modules that a function refers to."""
    while isinstance(model, functools.partial):
        model = model.func
    found = [getattr(model, "__self__", model)]
    if inspect.isfunction(model):
        with suppress(ValueError):  # a variable that has no value yet
            variables = inspect.getclosurevars(model)
            found = [*variables.nonlocals.values(), *variables.globals.values()]
    return list(filter(is_module, found))


def call(adapter: Adapter, batch: Any) -> Any:
    """Call the model once. Its signature says whether a dict goes in as keywords, and a tuple as arguments."""
    if is_module(adapter.model):
        batch = _as_tensors(batch, adapter.model)
    if isinstance(batch, Mapping) and _accepts(adapter, **batch):
        return adapter.predict(**batch)
    takes_it_whole = not isinstance(batch, tuple) or (_accepts(adapter, batch) and not _accepts(adapter))
    return adapter.predict(batch) if takes_it_whole else adapter.predict(*batch)


def _accepts(adapter: Adapter, /, *arguments: Any, **keywords: Any) -> bool:
    """Return False if the model's signature rules these arguments out."""
    function: Any = adapter.predict
    if type(adapter).predict is Adapter.predict:
        function = getattr(adapter.model, "forward", adapter.model)
    try:
        signature = inspect.signature(function)
    except ValueError:  # compiled code may have none
        return True
    with suppress(TypeError):
        return bool(signature.bind(*arguments, **keywords))
    # With some of the keys among its several parameters, the model's own error will name the key that is wrong.
    return len(signature.parameters) > 1 and not signature.parameters.keys().isdisjoint(keywords)


def _as_tensors(batch: Any, module: Any) -> Any:
    """Put the arrays of a batch on the module's device, with floats in the type of its weights."""
    import torch

    weight = next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))

    def converted(value: Any) -> Any:
        if (isinstance(value, np.ndarray) or hasattr(value, "iloc")) and np.asarray(value).dtype.kind in "biuf":
            value = torch.from_numpy(np.array(value))
            return value.to(weight if value.is_floating_point() else weight.device)
        # A tensor that is no batch of rows may have to stay where it is, as lengths for packing do.
        return (
            value.to(weight.device) if isinstance(value, torch.Tensor) and value.ndim > 1 and weight.numel() else value
        )

    if isinstance(batch, Mapping):
        return {name: converted(value) for name, value in batch.items()}
    return tuple(map(converted, batch)) if type(batch) is tuple else converted(batch)
