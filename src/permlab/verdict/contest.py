"""The panel's contest: winners are chosen inside each training part, and then answer for its test rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from permlab.data.rows import Rows
from permlab.data.splits.holdouts import Split
from permlab.errors import SettingError
from permlab.scoring.metrics import Scorer
from permlab.seeds import derive_seed
from permlab.verdict.calibration import Outputs, answers_for, calibrated, merits_of
from permlab.verdict.choosing import Heat, Pick, Place, Standings
from permlab.verdict.entrant_outputs import outputs_of
from permlab.verdict.folds import Folds
from permlab.verdict.learner_rows import values_a_row
from permlab.verdict.panel import Entrant
from permlab.verdict.threads import in_threads

# The most that a fit which only chooses is trained on, and again that it is tried on.
_ROWS_TO_CHOOSE_BY, _VALUES_TO_CHOOSE_BY = 5000, 1_500_000
_COST_OF_AMOUNTS = 3  # against classes, since their trees grow deeper and try more columns


class Winner(NamedTuple):
    """Who won a place."""

    answers: np.ndarray  # for the test rows in their order: first as they are, and then shuffled several times
    picks: list[Pick]  # for each split that tests
    usual: Entrant  # the one that was picked most often
    overall: Pick  # by all the rows that may choose
    # For the unshuffled test rows: each class's probability, or a value. None unless `Contest.predicting` asks for it.
    predictions: np.ndarray | None


@dataclass(frozen=True)
class Contest:
    rows: Rows
    targets: np.ndarray
    classes: int  # 0 for amounts
    folds: Folds
    entrants: list[Entrant]
    seed: int
    shuffles: int  # of each test row; with few rows, one alone would add its own luck to what shuffling costs
    predicting: Sequence[Place] = ()  # those whose winners' predictions are kept whole

    @property
    def tested(self) -> tuple[np.ndarray, np.ndarray]:
        """The test rows' targets and folds."""
        return self.targets[self.folds.tested], self.folds.of_row[self.folds.tested]

    def hold(self, places: list[Place], on_progress: Callable[[float], None]) -> dict[Place, Winner]:
        """For classes, one of the `places` must be by the log loss, which calibrates the others too."""
        folds, size = self.folds, len(self.rows.owner)
        try_all = partial(self._heats, {place.scorer for place in places})
        tried = in_threads(try_all, folds.choosing, size, lambda share: on_progress(0.7 * share))
        heats = [heat for each in tried for heat in each]
        standings = [self._standings_for(split, heats) for split in folds.testing]
        picks = [{place: each.pick(place) for place in places} for each in standings]
        finals = list(zip(folds.testing, picks, strict=True))
        answered = in_threads(self._test, finals, size, lambda share: on_progress(0.7 + 0.3 * share))
        in_order = np.concatenate([split.held_out for split in folds.testing]).argsort()
        overall, winners = Standings(self.entrants, heats), {}
        for place in places:
            by_fold, whole = zip(*(each.pop(place) for each in answered), strict=True)
            answers = np.concatenate(by_fold, axis=1)[:, in_order]
            predictions = np.concatenate(whole)[in_order] if place in self.predicting else None
            own = [each[place] for each in picks]
            winners[place] = Winner(answers, own, self._usual(own), overall.pick(place), predictions)
        return winners

    def outputs(self, entrants: list[int], training: np.ndarray, rows: Rows) -> Iterator[Outputs]:
        """`rows` start with those of `training`. The outputs are for the others."""
        chosen = [self.entrants[index] for index in entrants]
        return outputs_of(chosen, rows, self.targets[training], self.classes, self.seed)

    def _heats(self, scorers: set[Scorer], split: Split) -> list[Heat]:
        source = np.random.default_rng(derive_seed(self.seed, "choosing"))
        cost = values_a_row(self.rows) * (1 if self.classes else _COST_OF_AMOUNTS)
        most = int(np.clip(_VALUES_TO_CHOOSE_BY / cost, 500, _ROWS_TO_CHOOSE_BY))
        training, held_out = (np.sort(source.permutation(part)[:most]) for part in split)
        rows, fold_of = self.rows.take(np.concatenate([training, held_out])), self.folds.of_row[held_out]
        members = {fold: np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of).tolist()}
        merits: dict[int, dict[Scorer, list[np.ndarray]]] = {fold: {each: [] for each in scorers} for fold in members}
        for outputs in self.outputs(list(range(len(self.entrants))), training, rows):
            for fold, own in members.items():
                for scorer, found in merits[fold].items():
                    found.append(merits_of(scorer, outputs.take(own), self.targets[held_out[own]]))
        unseen = set(self.folds.of_row[split.held_out].tolist())
        return [
            Heat(fold, unseen, len(own), {scorer: np.array(found) for scorer, found in merits[fold].items()})
            for fold, own in members.items()
        ]

    def _standings_for(self, test: Split, heats: list[Heat]) -> Standings:
        """From the fits and the rows that have nothing to do with these test rows."""
        fold = self.folds.of_row[test.held_out[0]]
        return Standings(self.entrants, [each for each in heats if fold < 0 or fold in each.unseen - {each.fold}])

    def _usual(self, picks: list[Pick]) -> Entrant:
        """Of the kind, blind or not, that won more often."""
        entrants = [self.entrants[pick.entrant] for pick in picks]
        is_blind = 2 * sum(each.is_blind for each in entrants) > len(entrants)
        ((name, _),) = Counter(each.name for each in entrants if each.is_blind == is_blind).most_common(1)
        return next(each for each in entrants if each.name == name)

    def _test(self, final: tuple[Split, dict[Place, Pick]]) -> dict[Place, tuple[np.ndarray, Any]]:
        (training, test), picks = final
        source = np.random.default_rng(derive_seed(self.seed, "shuffling", int(test[0])))
        repeated = np.tile(test, 1 + self.shuffles)
        rows = self.rows.take(np.concatenate([training, repeated])).shuffled(source, len(training) + len(test))
        chosen, answers = sorted({pick.entrant for pick in picks.values()}), {}
        for index, outputs in zip(chosen, self.outputs(chosen, training, rows), strict=True):
            if self.entrants[index].is_blind:
                self._check_blind(self.entrants[index], *np.split(outputs.values, 1 + self.shuffles)[:2])
            for place, pick in picks.items():
                if pick.entrant == index:
                    found = answers_for(place.scorer, outputs, pick.tuning, self.targets[repeated])
                    whole = (
                        self._predictions(outputs.take(slice(len(test))), pick) if place in self.predicting else None
                    )
                    answers[place] = found.reshape(1 + self.shuffles, len(test), *found.shape[1:]), whole
        return answers

    def _predictions(self, outputs: Outputs, pick: Pick) -> np.ndarray:
        return calibrated(outputs, pick.tuning.strength).astype(np.float32) if self.classes else outputs.values

    def _check_blind(self, entrant: Entrant, kept: np.ndarray, shuffled: np.ndarray) -> None:
        """A matrix product may round by a row's place in it, which can flip a tie."""
        tolerance = 1e-3 * (1 if self.classes else self.targets.std())
        changed = np.abs(kept - shuffled).reshape(len(kept), -1).max(1) > tolerance
        if changed.sum() > 1 + len(kept) / 200:
            raise SettingError(
                f"The learner {entrant.name} should be blind to order, yet {changed.mean():.0%} of its answers "
                "change when rows are shuffled. Mend its `sees`, and let it give equal rows equal answers."
            )
