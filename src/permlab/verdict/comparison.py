"""A blind side against an aware one, in words and as summary.json has it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from permlab.phrases import figure, with_interval
from permlab.scoring.metrics import MAE
from permlab.verdict.rule import Judgement, Look, judge

_MANY_GROUPS = 30
_LITTLE = 0.01  # in a metric of classes, in bits, or as a share of the constant answer's error
_SLIGHT = 0.1  # as a share of the blind score; a larger gain is never called little


@dataclass(frozen=True, kw_only=True)
class Comparison:
    main: Look  # in the user's metric
    chance: float
    information: Look | None = None  # for classes: by the log loss
    is_metric_named: bool = False  # then it alone decides
    balanced: Look | None = None  # with skewed classes: by balanced accuracy
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def judgement(self) -> Judgement:
        return judge([self.main, *([self.information] if self.information and not self.is_metric_named else [])])

    @property
    def headline(self) -> str:
        (verdict, shown_by), scorer = self.judgement, self.main.trial.scorer
        title = "the mean error" if scorer == MAE else scorer.title
        blind, aware = map(figure, self.main.scores)
        if shown_by is self.main:
            effect = "raises" if scorer.sign > 0 else "lowers"
            return f"Order helps: seeing it {effect} {title} from {blind} to {aware}."
        if shown_by:
            too = "and accuracy may rise too" if self.main.gain().low > 0 else "though accuracy does not clearly rise"
            return (
                f"Order helps: it adds {figure(shown_by.gain().mean)} bits of information a row about each class's "
                f"chance, {too}."
            )
        if verdict == "hurts":
            return "No gain from order was found: the learners that see it do worse than the blind ones."
        return self._why_no_gain(title)

    def _why_no_gain(self, title: str) -> str:
        scorer, gain = self.main.trial.scorer, self.main.gain()
        bits = self.information if not self.is_metric_named else None
        is_slight = gain.high < _SLIGHT * self.main.scores[0]
        if scorer.has_classes and is_slight and gain.high < _LITTLE and (not bits or bits.gain().high < _LITTLE):
            return f"No gain: for these learners, order adds under a point of {title}."
        if not scorer.has_classes and is_slight and gain.high < _LITTLE * self.chance:
            return f"No gain: for these learners, order lowers {title} by under 1% of the constant answer's."
        if leading := [look for look in (self.main, bits) if look and look.gain().low > 0]:
            if all(look.aware.is_blind for look in leading):
                return "No gain from order was shown: in most folds a blind learner won both sides."
            if all(look.shuffling_cost().low <= 0 for look in leading):
                return (
                    "No gain from order was shown: one learner is better, but shuffling the rows does not clearly "
                    "cost it."
                )
            return "No gain from order was shown, though one is likely: the lead is too narrow to be sure. Add rows."
        most = f"{100 * gain.high:.1f} points of {title}" if scorer.has_classes else f"{figure(gain.high)} in {title}"
        if bits and bits.gain().high >= _LITTLE:
            most = f"{most}, or " * (gain.high >= _LITTLE) + f"{figure(bits.gain().high)} bits a row"
        return f"No gain from order was shown, but there are too few rows to rule out one of up to {most}."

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
            if self.is_metric_named and self.judgement.verdict != "helps" and judge([bits]).verdict == "helps":
                found.append(f"So order tells something that {self.main.trial.scorer.title} does not show.")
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
        return {
            "verdict": verdict,
            "shown_by": shown_by and shown_by.trial.scorer.name,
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
            "balanced": self.balanced and {"verdict": judge([self.balanced]).verdict, **_as_json(self.balanced)},
        }


def _as_json(look: Look) -> dict[str, Any]:
    gain, sides = look.gain(), zip(("blind", "aware"), (look.blind, look.aware), look.scores, strict=True)
    named = {name: {"label": side.label, "score": score, "runs": []} for name, side, score in sides}
    return {"gain": gain.mean, "interval": [gain.low, gain.high], **named}
