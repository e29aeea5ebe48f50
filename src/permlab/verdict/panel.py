"""The quick learners. Each is a YAML in conf/panel, or an estimator of the user's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from sklearn.base import clone, is_classifier, is_regressor

from permlab.data.rows import Rows
from permlab.errors import PermlabError, SettingError, describe
from permlab.runs.plugins import locate
from permlab.runs.targets import build
from permlab.settings import PACKAGED, Limit, read_packaged
from permlab.verdict import series, tokens
from permlab.verdict.comparison import VIEWS
from permlab.verdict.learner_rows import MixedRows
from permlab.verdict.levels import LEVELS
from permlab.verdict.standard_orders import Order, by_channel, by_usual_order, by_value

_FEW_CLASSES = 20
_MOST_ROWS_TIMES_CLASSES = 100_000
_COLUMNS_FOR_MANY_CLASSES = 1000
Feature = Callable[[Rows, int], Any]
# Each with the least that a learner must see to get it.
_USUAL_FEATURES: dict[str, dict[Feature, str]] = {
    "tokens": {
        tokens.counts: "bag",
        tokens.repeats: "bag",
        tokens.ends: "ends",
        tokens.neighbours: "neighbours",
        tokens.places: "everything",
    },
    "numbers": {
        series.distribution: "bag",
        series.ends: "ends",
        series.steps: "neighbours",
        series.places: "everything",
    },
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Entrant:
    """A quick learner: a scikit-learn estimator on features of a row.

    Each of `features` is a function `f(rows, known)` that gives a matrix with a line for each row. The first `known`
    rows are the training rows. `sees` is the most that the features can tell of a row: "nothing", "bag", "ends",
    "neighbours", "everything" or "timing".

    Example:
        >>> from permlab.verdict import Entrant, tokens
        >>> on_pairs = Entrant(name="an SVM", estimator=SVC(), features=[tokens.neighbours], sees="neighbours")
        >>> permlab.order_matters(texts, labels, learners=[on_pairs])
    """

    name: str
    estimator: Any
    input: str = "tokens"  # or "numbers"; or "static", for the static values, which all others get too
    features: list[Feature] = field(default_factory=list)  # by default those that `sees` allows
    sees: str = "everything"
    most_columns: int | None = 2000  # it gets a dense array of the commonest; with None, a sparse one of all
    relative_to: str | None = None  # "last" or "mean": it learns a numeric target, and reads its row, less that value
    min_length: int = 0  # it competes only if a quarter of the rows are so long
    favoured: bool = False  # it usually does best, so it gets a head start of a few rows
    # permlab sets the others.
    level_channel: int = 0  # the channel of `relative_to`
    steps_back: int = 0  # from a row's end to the value that counts as "last"
    order: Order | None = None  # for a twin: the standard order that its rows are put in
    is_packaged: bool = False  # its options need no check at each fit

    def __post_init__(self) -> None:
        Limit(one_of=[*_USUAL_FEATURES, "static"]).check(f"{self.name}.input", self.input)
        Limit(one_of=VIEWS).check(f"{self.name}.sees", self.sees)
        Limit(whole=(1, 10**6), one_of=[None]).check(f"{self.name}.most_columns", self.most_columns)
        Limit(whole=(0, 10**6)).check(f"{self.name}.min_length", self.min_length)
        Limit(one_of=[True, False]).check(f"{self.name}.favoured", self.favoured)
        Limit(one_of=[None, *LEVELS]).check(f"{self.name}.relative_to", self.relative_to)
        has_methods = hasattr(self.estimator, "fit") and hasattr(self.estimator, "predict")
        if not has_methods or isinstance(self.estimator, type):
            raise SettingError(f"{self.name}: give an instance of an estimator, which has `fit` and `predict`.")

    def suits(self, rows: Rows, has_classes: bool) -> bool:
        is_for_other_labels = is_regressor if has_classes else is_classifier
        mismatch = hasattr(self.estimator, "__sklearn_tags__") and is_for_other_labels(self.estimator)
        read = {"tokens": rows.codes, "numbers": rows.values, "static": rows.static}[self.input]
        if self.relative_to and (has_classes or rows.values is None):
            return False
        return read is not None and not mismatch and np.quantile(rows.lengths, 0.75) >= self.min_length

    def twins(self, rows: Rows) -> list["Entrant"]:
        """The same learner, made blind by sorting its rows."""
        orders: dict[str, Order] = {"on sorted rows": by_usual_order if self.input == "tokens" else by_value}
        if self.input == "numbers" and (rows.widths[1] > 1 or isinstance(rows, MixedRows)):
            orders["with each channel sorted"] = by_channel
        return [replace(self, name=f"{self.name}, {how}", sees="bag", order=order) for how, order in orders.items()]


def has_many_classes(rows: int, classes: int) -> bool:
    """Whether a fit that iterates over a weight for each class and column would take too long."""
    return classes > _FEW_CLASSES and rows * classes > _MOST_ROWS_TIMES_CLASSES


def has_learner_files(config_dir: Path | None) -> bool:
    """Whether the user's config folder adds quick learners, or replaces some."""
    return bool(config_dir and any(config_dir.glob("panel/*.yaml")))


def panel_for(
    rows: Rows, has_classes: bool, config_dir: Path | None, learners: Any, many_classes: bool = False
) -> list[Entrant]:
    """The packaged learners and the user's, as far as they suit the data."""
    files = {file.stem: file for file in sorted((PACKAGED / "panel").glob("*.yaml"))}
    own = {file.stem: file for file in sorted((config_dir / "panel").glob("*.yaml"))} if config_dir else {}
    offers = {name: _from_file(file, many_classes) for name, file in (files | own).items()}
    given = _from_argument(learners)
    for name, entrants in ({name: offers[name] for name in own} | given).items():
        if entrants and not any(each.suits(rows, has_classes) for each in entrants):
            kind = "classes" if has_classes else "numbers"
            raise SettingError(f"The learner {name} does not suit these data, whose labels are {kind}: drop it.")
    suited = [each for offer in (*offers.values(), *given.values()) for each in offer if each.suits(rows, has_classes)]
    return [_completed(each) for each in suited]


def _completed(learner: Entrant) -> Entrant:
    """With features that tell no more than it is said to see, if it names none."""
    if learner.input == "static":
        return replace(learner, sees="bag")
    usual = _USUAL_FEATURES[learner.input]
    allowed = [feature for feature, view in usual.items() if VIEWS.index(view) <= VIEWS.index(learner.sees)]
    return replace(learner, features=learner.features or allowed)


def _from_argument(learners: Any) -> dict[str, list[Entrant]]:
    if hasattr(learners, "fit") or not isinstance(learners, Iterable) or isinstance(learners, str):
        learners = [] if learners is None else [learners]
    if not isinstance(learners, Mapping):
        learners = {f"{type(each).__name__} {number}": each for number, each in enumerate(learners, 1)}
    return {
        name: [each]
        if isinstance(each, Entrant)
        else [Entrant(name=name, estimator=each, input=kind) for kind in _USUAL_FEATURES]
        for name, each in learners.items()
    }


def _from_file(file: Path, many_classes: bool) -> list[Entrant]:
    """A file names one estimator by `_target_`, or holds an Entrant's fields with a list of `estimators`."""
    is_packaged = file.parent == PACKAGED / "panel"
    try:
        # The packaged ones have no interpolations, and OmegaConf is fifty times slower.
        node: Any = read_packaged(file) if is_packaged else OmegaConf.to_container(OmegaConf.load(file), resolve=True)
        if not node:  # an empty file switches a packaged learner off
            return []
        fields: dict[str, Any] = {"estimators": [node]} if "_target_" in node else dict(node)
        quicker = fields.pop("many_classes", None)
        if many_classes and quicker:
            most_columns = min(fields.get("most_columns") or _COLUMNS_FOR_MANY_CLASSES, _COLUMNS_FOR_MANY_CLASSES)
            fields |= {"estimators": quicker, "most_columns": most_columns}
        estimators = build(fields.pop("estimators"), file.stem, None, {})
        fields["features"] = [locate(target, file.stem) for target in fields.get("features", [])]
        kinds = [fields.pop("input")] if "input" in fields else _USUAL_FEATURES
        fields = {"name": file.stem, **fields, "is_packaged": is_packaged}
        return [
            Entrant(**fields, estimator=clone(each, safe=False), input=kind) for each in estimators for kind in kinds
        ]
    except PermlabError:
        raise
    except Exception as error:
        raise SettingError(f"{file} does not describe a learner ({describe(error)}): see docs/verdict.md.") from error
