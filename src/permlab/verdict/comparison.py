"""A blind side against an aware one, in words and as summary.json has it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from permlab.phrases import figure, with_interval
from permlab.scoring.metrics import LOG_LOSS, MAE, NDCG
from permlab.verdict.rule import Judgement, Look, first_to_show_a_gain

_MANY_GROUPS = 30
_NO_GAIN = 1e-9  # a blind side with no error leaves none to gain
_FOR_POWER = 1.4  # an interval so many times narrower than the distance excludes it four times in five
_MARGIN_IN_POINTS = 0.03  # of accuracy, F1 or AUROC
_MARGIN_AS_SHARE = 0.05  # of the blind side's error or NDCG, or of the labels' entropy


@dataclass(frozen=True, kw_only=True)
class Comparison:
    main: Look  # in the user's metric
    chance: float
    examples: int
    information: Look | None = None  # for classes: by the log loss
    entropy: float = 0.0  # of the test rows' classes, in bits
    of_the_mean: Look | None = None  # for a numeric target: by the RMSE, since the MAE sees only the median
    is_metric_named: bool = False  # then it alone decides
    margin: float | None = None  # the smallest gain in that metric that matters, if the user has said
    balanced: Look | None = None  # with skewed classes: by balanced accuracy
    only_tells_the_date: bool = False  # whether the gain goes within periods of time
    last_value_is_enough: bool = False
    remarks: list[str] = field(default_factory=list)

    @property
    def looks(self) -> list[Look]:
        """Those that can show a gain."""
        second = self.information or self.of_the_mean
        return [self.main, second] if second and not self.is_metric_named else [self.main]

    def margin_of(self, look: Look) -> float:
        """The smallest gain that matters, in the metric of `look`."""
        scorer = look.trial.scorer
        if look is self.main and self.margin is not None:
            return self.margin
        if scorer.is_share and scorer != NDCG:
            return _MARGIN_IN_POINTS
        return _MARGIN_AS_SHARE * (self.entropy if look is self.information else look.scores[0])

    @property
    def _open_looks(self) -> list[Look]:
        """Those in which a gain as large as the margin is not ruled out. The user's margin counts alone."""
        looks = self.looks if self.margin is None else [self.main]
        return [look for look in looks if look.gain().high >= max(self.margin_of(look), _NO_GAIN)]

    @cached_property
    def judgement(self) -> Judgement:
        shown_by = first_to_show_a_gain(self.looks)
        if shown_by and not self.only_tells_the_date:
            return Judgement("helps", shown_by)
        return Judgement("inconclusive" if self._open_looks else "no_gain")

    @property
    def headline(self) -> str:
        (verdict, shown_by), scorer = self.judgement, self.main.trial.scorer
        if verdict == "no_gain":
            return f"No gain: for these learners, order is worth under {_amount(self.main, self.margin_of(self.main))}."
        if not shown_by:
            return f"Inconclusive: {self._why_inconclusive()}"
        start = "Order helps, but the last value is enough" if self.last_value_is_enough else "Order helps"
        if shown_by is self.information:
            too = "and accuracy may rise too" if self.main.gain().low > 0 else "though accuracy does not clearly rise"
            return (
                f"{start}: it adds {figure(shown_by.gain().mean)} bits of information a row about each class's "
                f"chance, {too}."
            )
        title = "the mean error" if shown_by.trial.scorer == MAE else shown_by.trial.scorer.title
        blind, aware = map(figure, shown_by.scores)
        return f"{start}: seeing it {'raises' if scorer.sign > 0 else 'lowers'} {title} from {blind} to {aware}."

    def _why_inconclusive(self) -> str:
        if self.only_tells_the_date:
            return (
                "order predicts the label, but not clearly among rows of the same period, so it may only tell the "
                "date. Look for a change of process, and ask about the rows after it."
            )
        if leading := [look for look in self.looks if look.gain().low > 0]:
            if all(look.aware.is_blind for look in leading):
                return "one side is better, but in most folds a blind learner won both."
            if all(look.shuffling_cost().low <= 0 for look in leading):
                return "one learner is better, but shuffling the rows does not clearly cost it."
        look = self._open_looks[0]
        return (
            f"no gain from order was shown, but one of up to {_amount(look, look.gain().high)} is not ruled out. "
            f"About {self.rows_needed:,} examples would settle it."
        )

    @property
    def rows_needed(self) -> int:
        """About how many examples would show the gain or rule out the margin, if the estimates stayed as they are."""
        factors = [2.0]  # fewer further rows would seldom change the answer
        for look in self._open_looks:
            gain = look.gain()
            distance = max(gain.mean, self.margin_of(look) - gain.mean, _NO_GAIN)
            factors.append((_FOR_POWER * (gain.high - gain.mean) / distance) ** 2)
        return int(float(f"{self.examples * max(factors):.1g}"))

    @property
    def sentence(self) -> str:
        main, (blind, aware) = self.main, map(figure, self.main.scores)
        return (
            f"{self.headline} Test {main.trial.scorer.title} is {blind} blind ({main.blind.label}) and {aware} with "
            f"order allowed ({main.aware.label}): a gain of {with_interval(*main.gain())}."
        )

    @property
    def caveats(self) -> list[str]:
        found, groups = [], len(np.unique(self.main.trial.groups))
        if bits := self.information:
            found.append(f"The gain in information, in bits a row, is {with_interval(*bits.gain())}.")
            if self.is_metric_named and self.judgement.verdict != "helps" and first_to_show_a_gain([bits]):
                found.append(f"So order tells something that {self.main.trial.scorer.title} does not show.")
        if self.of_the_mean:
            found.append(f"The gain in RMSE, which sees the mean, is {with_interval(*self.of_the_mean.gain())}.")
        found += self.remarks
        if groups < _MANY_GROUPS:
            found.append(f"There are only {groups} independent test groups, so only a large effect could show.")
        if self.balanced:
            blind, aware = map(figure, self.balanced.scores)
            found.append(f"Classes are skewed: balanced accuracy is {blind} blind and {aware} with order allowed.")
        scorer = self.main.trial.scorer
        is_no_better = all(scorer.sign * (score - self.chance) <= 1e-12 for score in self.main.scores)
        if is_no_better and self.judgement.verdict != "helps":
            remedy = ", and with a rare class metric=auroc says more" if self.balanced else ""
            found.append(f"Neither side beat the best constant answer, so {scorer.title} says little here{remedy}.")
        return found

    def to_json(self) -> dict[str, Any]:
        (verdict, shown_by), scorer, cost = self.judgement, self.main.trial.scorer, self.main.shuffling_cost()
        bits = self.information and self.information.gain()
        by_balanced = replace(self, main=self.balanced or self.main, is_metric_named=True, margin=None)
        return {
            "verdict": verdict,
            "shown_by": shown_by and shown_by.trial.scorer.name,
            "margin": self.margin_of(self.main),
            "rows_needed": self.rows_needed if verdict == "inconclusive" else None,
            "headline": self.headline,
            "sentence": self.sentence,
            "caveats": self.caveats,
            "metric": f"test/{scorer.name}",
            "metric_title": scorer.title,
            "has_classes": scorer.has_classes,
            **_as_json(self.main),
            "bits": bits and bits.mean,
            "bits_interval": bits and [bits.low, bits.high],
            "loss_on_shuffled_rows": {"mean": cost.mean, "interval": [cost.low, cost.high]},
            "chance": self.chance,
            "test_groups": len(np.unique(self.main.trial.groups)),
            "balanced": self.balanced and {"verdict": by_balanced.judgement.verdict, **_as_json(self.balanced)},
            "rmse": self.of_the_mean and _as_json(self.of_the_mean),
        }


def _amount(look: Look, gain: float) -> str:
    """A gain in words, with its unit."""
    scorer = look.trial.scorer
    if scorer == LOG_LOSS:
        return f"{figure(gain)} bits a row"
    if scorer.is_share and scorer != NDCG:
        return f"{100 * gain:.1f} points of {scorer.title}"
    return f"{figure(gain)} in {scorer.title}"


def _as_json(look: Look) -> dict[str, Any]:
    gain, sides = look.gain(), zip(("blind", "aware"), (look.blind, look.aware), look.scores, strict=True)
    named = {name: {"label": side.label, "score": score, "runs": []} for name, side, score in sides}
    return {"gain": gain.mean, "interval": [gain.low, gain.high], **named}
