"""How to call a model and read its input. There is one adapter for each library that has its own conventions."""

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
from permlab.symmetry.inputs.elements import WHAT_TO_PASS, Elements, Options, has_other_orders
from permlab.symmetry.inputs.items import CustomReorder, DataRows, Items, as_numbers, is_list_of_items


class Adapter:
    """How to call a model, and what may move in its input. Pass it to `audit` or `shuffle_test` in place of the model.

    A subclass may override `predict`, `elements` or both, and set the attributes.

    Args:
        model: Any object. By default it is called with each batch.

    Attributes:
        gives: The format of what `predict` returns for a row, if it is known. "amounts" is a regression value. "logits"
            are unnormalised log-probabilities of classes. "scores" are probabilities or any other scores of classes.
            "choices" are such scores with one more column, which holds the index of the predicted class.
        classes: The label of each score, in order.
        output: The default for the shuffle test's `output=`. It follows from `gives` and `classes` unless you set it.
        separators: The tokens that stay in place in texts and lists.
        vocabularies: For encoded `Rows`, the tokens of each field by their ids.

    Example:
        >>> class Sentences(permlab.Adapter):
        ...     def predict(self, texts):
        ...         return [self.model(text) for text in texts]
        >>> permlab.audit(Sentences(len), ["the dog saw me"]).sees_order
        False
    """

    gives: str | None = None
    classes: Sequence[Any] | None = None
    output: str | None = None
    separators: Sequence[Any] = ("[CLS]", "[SEP]", "<s>", "</s>", "<cls>", SEPARATOR)
    vocabularies: Sequence[Sequence[str]] = ()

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
            return DataRows(example, separators, self.vocabularies)
        if is_list_of_items(example):
            return Items(example, options, separators)
        if options.field is not None:
            raise SettingError("field= is for rows that are dicts: pass a list that has one dict for each row.")
        from permlab.symmetry.inputs.tensors import Tensors  # imports torch, which texts do not need

        return Tensors(example, options, self.modules)

    @property
    def modules(self) -> list[Any]:
        """The torch modules that the model uses."""
        return modules_behind(self.model)

    @property
    def name(self) -> str:
        """What reports call the model."""
        model = _owner_of(self.model)
        return getattr(model, "name_or_path", "") or getattr(model, "__name__", type(model).__name__)


class PretrainedAdapter(Adapter):
    """A Hugging Face model or one of its methods. Its config names the classes."""

    gives = "logits"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        pretrained = _owner_of(model)
        if type(pretrained).__name__.endswith("ForMultipleChoice"):
            self.output = "choice"
        else:
            self.classes = _classes_in(pretrained.config)


class PipelineAdapter(Adapter):
    """A Hugging Face pipeline. A text classifier is asked for the scores of all classes, whatever its `top_k` is."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        self._config = pipeline.model.config
        special = [getattr(pipeline.tokenizer, f"{role}_token", None) for role in ("bos", "cls", "eos", "sep")]
        self.separators = [*self.separators, *filter(None, special)]
        self._classifies = _is_pipeline(pipeline, "TextClassificationPipeline")
        if self._classifies:
            self.classes = _classes_in(self._config)
            self.gives = "scores" if self.classes else "amounts"

    @property
    def name(self) -> str:
        return self._config.name_or_path or super().name

    def predict(self, rows: Any) -> Any:
        pipeline = self.model
        tokenizer = pipeline.tokenizer
        if tokenizer is None or isinstance(rows, str | dict):
            return pipeline(rows)
        rows = rows if isinstance(rows, list) else np.ravel(rows).tolist()
        can_pad = None not in (tokenizer.pad_token, getattr(self._config, "pad_token_id", None))
        batch_size = len(rows) if can_pad else 1
        try:
            if not self._classifies:
                return pipeline(rows, batch_size=batch_size)
            answers = pipeline(rows, batch_size=batch_size, top_k=None)
        except (RuntimeError, IndexError, ValueError):
            _refuse_long_texts(rows, tokenizer, self._config)
            raise
        scores_by_label = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
        return np.array([[scores[label] for label in self.classes or scores] for scores in scores_by_label])


def _classes_in(config: Any) -> list[str] | None:
    """Return the class names in a Hugging Face config, or None for a model with a single output."""
    labels = config.id2label or {}
    return [labels[index] for index in sorted(labels)] if len(labels) > 1 else None


def _refuse_long_texts(rows: list[Any], tokenizer: Any, config: Any) -> None:
    limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", np.inf))
    for row in rows:
        encoded = tokenizer(**row) if isinstance(row, dict) else tokenizer(row)
        count = len(encoded["input_ids"])
        if count > limit > 0:
            raise TooLongError(
                f"the text {row!s:.40}... has {count:,} tokens, and the model takes {limit:,}. Shorten the text "
                "yourself, since truncation would hide other words in each shuffle"
            )


class EstimatorAdapter(Adapter):
    """A scikit-learn estimator or one of its methods.

    For a classifier's `predict`, it returns the scores of the classes and then the index of the predicted class. That
    need not be the class with the highest score, as with a tuned threshold.
    """

    def __init__(self, estimator: Any, method: Any) -> None:
        super().__init__(method)
        self._scores = None
        if hasattr(estimator, "__sklearn_tags__") and estimator.__sklearn_tags__().estimator_type == "regressor":
            self.gives = "amounts"
        elif hasattr(estimator, "classes_"):
            self.classes = np.asarray(estimator.classes_, object).tolist()
            self._scores = _scoring_method(estimator) if method.__name__ == "predict" else None
            if self._scores:
                self.gives = "choices"

    def predict(self, rows: Any) -> Any:
        outputs = self.model(rows)
        if self._scores:
            index_of = {label: index for index, label in enumerate(self.classes or ())}
            predicted = [index_of[label] for label in np.ravel(outputs).tolist()]
            return np.column_stack([_column_per_class(self._scores(rows)), predicted])
        if self.classes and self.model.__name__ == "decision_function":
            return _column_per_class(outputs)
        return outputs


def _scoring_method(classifier: Any) -> Any:
    """Return the method that gives a score for each class, or None."""
    settings = classifier.get_params() if hasattr(classifier, "get_params") else {}
    scores_pairs = any(name.endswith("decision_function_shape") and value == "ovo" for name, value in settings.items())
    decision_function = None if scores_pairs else getattr(classifier, "decision_function", None)
    return getattr(classifier, "predict_proba", decision_function)


def _column_per_class(scores: np.ndarray) -> np.ndarray:
    """Split a binary decision function, which is positive for the second class, into two columns."""
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores


class RunAdapter(Adapter):
    """A model that permlab has trained. It takes tensors, or with the run's `encoding`, encoded `Rows`."""

    def __init__(self, model: Any, encoding: Mapping[str, Any] | None = None) -> None:
        super().__init__(model)
        if model.spec.regression:
            self.gives = "amounts"
        else:
            self.gives = "logits"
            self.output = "classes"
        if encoding:
            self.classes = encoding["classes"]
            self.vocabularies = [["(unknown)", *tokens] for tokens in encoding["vocabulary"] or []]

    def predict(self, inputs: Any, valid: Any = None) -> Any:
        import torch

        from permlab.data.encoding import batch_of

        if not isinstance(inputs, Rows):
            return self.model(inputs, valid)
        count = len(inputs)
        batch = batch_of(replace(inputs, targets=np.zeros(count)), np.arange(count))
        return torch.cat([self.model(part.inputs, part.valid) for part in batch.passes()])


def adapter_for(model: Any) -> Adapter:
    """Choose the adapter for a model by its type."""
    if isinstance(model, Adapter):
        return model
    owner = _owner_of(model)
    if _is_pipeline(owner, "Pipeline"):
        return PipelineAdapter(owner)
    if hasattr(getattr(owner, "config", None), "id2label") and callable(model):
        return PretrainedAdapter(model)
    if type(model).__module__ == "permlab.nn.predictor":
        return RunAdapter(model)
    if hasattr(owner, "predict") and not is_module(owner):
        return EstimatorAdapter(owner, model.predict if owner is model else model)
    if not callable(model):
        raise SettingError(
            f"The model is a {type(model).__name__}: pass a function, a module, an estimator that has `predict`, "
            "or a method such as an estimator's `transform`."
        )
    return Adapter(model)


def _owner_of(model: Any) -> Any:
    """Return the object that a method is bound to, or anything else as it is."""
    return getattr(model, "__self__", model)


def _is_pipeline(model: Any, class_name: str) -> bool:
    # A pipeline that was built by hand has an empty `task`, so only its class tells what it does.
    return any(
        base.__module__.startswith("transformers.") and base.__name__ == class_name for base in type(model).__mro__
    )


def is_module(model: Any) -> bool:
    """Return True for a torch module, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def modules_behind(model: Any) -> list[Any]:
    """List the torch modules that a model uses: the model itself, a method's owner, or those a function refers to."""
    while isinstance(model, functools.partial):
        model = model.func
    candidates = [_owner_of(model)]
    if inspect.isfunction(model):
        with suppress(ValueError):  # the function refers to a variable that has no value yet
            variables = inspect.getclosurevars(model)
            candidates = [*variables.nonlocals.values(), *variables.globals.values()]
    return list(filter(is_module, candidates))


def call(adapter: Adapter, batch: Any) -> Any:
    """Call the model once. Its signature decides whether a dict is unpacked as keywords, and a tuple as arguments."""
    if is_module(adapter.model):
        batch = _for_module(batch, adapter.model)
    if isinstance(batch, Mapping) and _accepts(adapter, **batch):
        return adapter.predict(**batch)
    if isinstance(batch, tuple):
        needs_one_argument = _accepts(adapter, batch) and not _accepts(adapter)
        if not needs_one_argument:
            return adapter.predict(*batch)
    return adapter.predict(batch)


def _accepts(adapter: Adapter, /, *arguments: Any, **keywords: Any) -> bool:
    """Return False if the model's signature rules out these arguments."""
    function: Any = adapter.predict
    if type(adapter).predict is Adapter.predict:
        function = getattr(adapter.model, "forward", adapter.model)
    try:
        signature = inspect.signature(function)
    except ValueError:  # compiled code may have no signature
        return True
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        # If some keys match its parameters, call the model anyway. Its own error will name the key that is wrong.
        return len(signature.parameters) > 1 and not signature.parameters.keys().isdisjoint(keywords)
    return True


def _for_module(batch: Any, module: Any) -> Any:
    """Turn a batch's arrays into tensors on the module's device, with floats in the type of its weights."""
    import torch

    weight = next(filter(torch.is_floating_point, module.parameters()), torch.empty(0))

    def converted(value: Any) -> Any:
        if (isinstance(value, np.ndarray) or hasattr(value, "iloc")) and np.asarray(value).dtype.kind in "biuf":
            tensor = torch.from_numpy(np.array(value))
            return tensor.to(weight if tensor.is_floating_point() else weight.device)
        # A tensor with one axis stays on its device, since lengths for packing must be on the CPU.
        if torch.is_tensor(value) and value.ndim > 1 and weight.numel():
            return value.to(weight.device)
        return value

    if isinstance(batch, Mapping):
        return {name: converted(value) for name, value in batch.items()}
    return tuple(map(converted, batch)) if type(batch) is tuple else converted(batch)


def read(adapter: Adapter, example: Any, options: Options, fixed: Any, has_rows: bool) -> Elements:
    """Find what may move in `example`, without calling the model.

    `has_rows` matters only with `reorder=`. It is True for the shuffle test, whose input holds many rows, and False
    for the audit, which reorders its example as a whole.
    """
    if options.length is not None and options.reorder is None:
        raise SettingError("length= goes with reorder=. Without it, the length is read from the example.")
    if options.field is not None and hasattr(example, "columns"):
        example = example.to_dict("records")

    if options.reorder is None and type(adapter).elements is Adapter.elements:
        if options.axes is None and options.field is None and _is_graph(example):
            from permlab.reorder import edges  # imports torch, which texts do not need

            options = options._replace(reorder=edges())
        elif is_module(adapter.model) and isinstance(example, list):
            numbers = as_numbers(example)  # a module needs them as one tensor
            example = example if numbers is None else numbers

    if options.reorder is None:
        elements = adapter.elements(example, options)
    else:
        elements = CustomReorder(example, options, has_rows)
    if fixed is not None:
        elements.hold(fixed)
    if not any(map(has_other_orders, elements.parts)):
        hint = 'To reorder the letters of texts, pass tokens="chars".' if elements.things == "words" else WHAT_TO_PASS
        raise SettingError(f"The example has no row of two or more elements that may move. {hint}")
    return elements


def _is_graph(example: Any) -> bool:
    """Return True for a graph or a mesh, or a list of them, with the keys that PyTorch Geometric uses."""
    first = example[0] if isinstance(example, list) and example else example
    keys = first.keys() if hasattr(first, "keys") and not hasattr(first, "iloc") else ()
    return any(key in keys and getattr(first[key], "ndim", 0) == 2 for key in ("edge_index", "face"))
