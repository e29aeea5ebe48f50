"""The panel of quick learners. Each comes from a YAML file in conf/panel, or is an estimator that the user passes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from omegaconf import OmegaConf
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier, is_regressor

from permlab.data.rows import Rows
from permlab.errors import PermlabError, SettingError, describe
from permlab.runs.plugins import locate
from permlab.runs.targets import build
from permlab.settings import PACKAGED, Limit, read_packaged
from permlab.verdict import series, tokens
from permlab.verdict.comparison import VIEWS
from permlab.verdict.learner_rows import LEVELS, MixedRows, Sorter, sort_by_channel, sort_by_usual_order, sort_by_value

_MAX_COLUMNS_FOR_MANY_CLASSES = 1000
Feature = Callable[[Rows, int], Any]
# For each kind of input: the default features, and the view that each one needs.
_DEFAULT_FEATURES: dict[str, dict[Feature, str]] = {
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
    """A quick learner that competes in a verdict: a scikit-learn estimator, and the features that it is fitted on.

    Attributes:
        name: The name that the answer shows.
        estimator: An instance with `fit` and `predict`. It is cloned for each fit.
        input: What it reads of a row: "tokens", "numbers", or "static" for the static values alone. The first two
            also get the static values.
        features: Functions `f(rows, n_train)` that return a matrix with one row for each of `rows`. The first
            `n_train` rows are the training rows. The default is the standard features that `sees` allows.
        sees: The most that the features reveal of a row: "nothing", "bag", "ends", "neighbours", "everything" or
            "timing". With "nothing" or "bag", the learner competes on the blind side.
        most_columns: Sparse features are cut to this many of the most common columns, and made dense. With None they
            stay sparse.
        relative_to: "last" or "mean", for regression. That value of each row is subtracted from the row and from its
            target, so that the learner predicts a change.
        min_length: The learner competes only if at least a quarter of the rows have this many elements.
        favoured: Whether it gets a small head start in model selection, because it usually does best.

    Example:
        >>> from permlab.verdict import Entrant, tokens
        >>> on_pairs = Entrant(name="an SVM", estimator=SVC(), features=[tokens.neighbours], sees="neighbours")
        >>> permlab.order_matters(texts, labels, learners=[on_pairs])
    """

    name: str
    estimator: Any
    input: str = "tokens"
    features: list[Feature] = field(default_factory=list)
    sees: str = "everything"
    most_columns: int | None = 2000
    relative_to: str | None = None
    min_length: int = 0
    favoured: bool = False
    # permlab sets the remaining fields.
    level_channel: int = 0  # the channel that `relative_to` refers to
    steps_back: int = 0  # from a row's end to the value that counts as "last"
    order: Sorter | None = None  # for a blind twin: the function that sorts its rows
    is_packaged: bool = False  # whether it ships with permlab, so that its fits can skip safety checks

    def __post_init__(self) -> None:
        limits = {
            "input": Limit(one_of=[*_DEFAULT_FEATURES, "static"]),
            "sees": Limit(one_of=VIEWS),
            "most_columns": Limit(whole=(1, 1_000_000), one_of=[None]),
            "min_length": Limit(whole=(0, 1_000_000)),
            "favoured": Limit(one_of=[True, False]),
            "relative_to": Limit(one_of=[None, *LEVELS]),
        }
        for name, limit in limits.items():
            limit.check(f"{self.name}.{name}", getattr(self, name))
        estimator = self.estimator
        if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise SettingError(f"{self.name}: give an instance of an estimator, with `fit` and `predict` methods.")

    def suits(self, rows: Rows, has_classes: bool) -> bool:
        """Return True if the learner can be fitted on these rows, with this kind of label."""
        is_for_other_labels = is_regressor if has_classes else is_classifier
        if hasattr(self.estimator, "__sklearn_tags__") and is_for_other_labels(self.estimator):
            return False
        if self.relative_to and (has_classes or rows.values is None):
            return False
        inputs = {"tokens": rows.codes, "numbers": rows.values, "static": rows.static}[self.input]
        return inputs is not None and np.quantile(rows.lengths, 0.75) >= self.min_length

    def twins(self, rows: Rows) -> list["Entrant"]:
        """Return copies of the learner that are blind to order, because their rows are sorted first."""
        sorters: dict[str, Sorter] = {
            "on sorted rows": sort_by_usual_order if self.input == "tokens" else sort_by_value
        }
        if self.input == "numbers" and (rows.widths[1] > 1 or isinstance(rows, MixedRows)):
            sorters["with each channel sorted"] = sort_by_channel
        return [replace(self, name=f"{self.name}, {how}", sees="bag", order=sort) for how, sort in sorters.items()]


class Screening(TransformerMixin, BaseEstimator):
    """A scikit-learn feature selector that keeps one informative column from being lost among hundreds of others.

    It keeps the columns whose correlation with the label exceeds the largest that as many random columns would be
    expected to reach. If no column does, it keeps the best one.

    Attributes:
        kept_: After `fit`, the indices of the selected columns.

    Example:
        >>> matrix = np.array([[0.0, 1.0], [1.0, 1.0], [0.0, 0.0], [1.0, 0.0]])
        >>> permlab.verdict.Screening().fit(matrix, np.array([0, 1, 0, 1])).kept_.tolist()
        [0]
    """

    def fit(self, matrix: Any, targets: np.ndarray) -> Self:
        """Select columns of a dense or sparse matrix. Float targets mean regression, and all others are classes."""
        labels = targets[:, None]
        if targets.dtype.kind != "f":
            labels = labels == np.unique(targets)
        labels = (labels - labels.mean(0)) / labels.std(0)
        squares = matrix.power(2) if sparse.issparse(matrix) else matrix**2
        deviations = np.sqrt(np.maximum(squares.mean(0) - matrix.mean(0) ** 2, 1e-6))
        z_scores = np.abs(matrix.T @ labels).max(1) / (deviations * len(targets) ** 0.5)
        largest_by_chance = np.sqrt(2 * np.log(len(z_scores) + 1))
        self.kept_ = np.flatnonzero(z_scores >= min(z_scores.max(), largest_by_chance))
        return self

    def transform(self, matrix: Any) -> Any:
        return matrix[:, self.kept_]


def learner_files(config_dir: Path | None) -> dict[str, Path]:
    """Return the YAML files in a config folder's panel/, by name."""
    return {file.stem: file for file in sorted(config_dir.glob("panel/*.yaml"))} if config_dir else {}


def load_panel(
    rows: Rows, has_classes: bool, config_dir: Path | None, learners: Any, many_classes: bool = False
) -> list[Entrant]:
    """Return the packaged learners that suit the data, and the user's. Refuse one of the user's that does not suit."""
    packaged = learner_files(PACKAGED)
    own = learner_files(config_dir)
    sources = [(name, _from_file(file, many_classes), name in own) for name, file in (packaged | own).items()]
    sources += [(name, entrants, True) for name, entrants in _from_argument(learners).items()]
    panel: list[Entrant] = []
    for name, entrants, is_own in sources:
        suited = [entrant for entrant in entrants if entrant.suits(rows, has_classes)]
        if is_own and entrants and not suited:
            kind = "classes" if has_classes else "numbers"
            raise SettingError(
                f"The learner {name} does not suit these data, whose labels are {kind}. Check its estimator, `input`, "
                "`relative_to` and `min_length`, or remove it."
            )
        panel += map(_with_defaults, suited)
    return panel


def _with_defaults(learner: Entrant) -> Entrant:
    """Give a learner without features the default ones that its view allows. Static values are always blind."""
    if learner.input == "static":
        return replace(learner, sees="bag")
    defaults = _DEFAULT_FEATURES[learner.input]
    allowed = [feature for feature, view in defaults.items() if VIEWS.index(view) <= VIEWS.index(learner.sees)]
    return replace(learner, features=learner.features or allowed)


def _from_argument(learners: Any) -> dict[str, list[Entrant]]:
    """Read the `learners` argument of `order_matters`. A bare estimator competes on tokens and on numbers."""
    if learners is None:
        return {}
    if hasattr(learners, "fit") or isinstance(learners, str) or not isinstance(learners, Iterable):
        learners = [learners]
    if not isinstance(learners, Mapping):
        learners = {f"{type(learner).__name__} {number}": learner for number, learner in enumerate(learners, 1)}
    entrants = {}
    for name, learner in learners.items():
        if isinstance(learner, Entrant):
            entrants[name] = [learner]
        else:
            entrants[name] = [Entrant(name=name, estimator=learner, input=kind) for kind in _DEFAULT_FEATURES]
    return entrants


def _from_file(file: Path, many_classes: bool) -> list[Entrant]:
    """Read a YAML file that names one estimator by `_target_`, or holds an Entrant's fields and `estimators`."""
    is_packaged = file.parent == PACKAGED / "panel"
    name = file.stem
    try:
        # The packaged files have no interpolations, and OmegaConf is fifty times slower.
        node: Any = read_packaged(file) if is_packaged else OmegaConf.to_container(OmegaConf.load(file), resolve=True)
        if not node:  # an empty file switches a packaged learner off
            return []
        fields: dict[str, Any] = {"estimators": [node]} if "_target_" in node else dict(node)
        faster = fields.pop("many_classes", None)
        if many_classes and faster:
            columns = fields.get("most_columns") or _MAX_COLUMNS_FOR_MANY_CLASSES
            fields.update(estimators=faster, most_columns=min(columns, _MAX_COLUMNS_FOR_MANY_CLASSES))
        estimators = build(fields.pop("estimators"), name, None, {})
        kinds = [fields.pop("input")] if "input" in fields else _DEFAULT_FEATURES
        features = [locate(target, name) for target in fields.get("features", [])]
        fields = {"name": name, **fields, "features": features, "is_packaged": is_packaged}
        return [
            Entrant(**fields, estimator=clone(each, safe=False), input=kind) for each in estimators for kind in kinds
        ]
    except PermlabError:
        raise
    except Exception as error:
        raise SettingError(f"{file} does not describe a learner ({describe(error)}). See docs/verdict.md.") from error
