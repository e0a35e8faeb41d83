"""How to learn under `--epsilon`. docs/privacy.md gives the reason for each choice."""

import math
from dataclasses import dataclass

from steadfed._experiment.draft_learning import LearningDraft

_REPLIES = 6000  # in a whole run, which sets its length
_RARE_CLIP = 4.0  # a rare class's rows have the longest gradients, and cutting them would make it rarer still
_LEAST_FILTERED = 10  # sites; among fewer, `caf` cannot spare the replies that it drops

_TEMPLATE = """\
metrics: [{metrics}]  # the first is the headline
privacy: {{epsilon: {epsilon:g}, delta: 1.0e-5, clip: {clip:.2g}}}  # `steadfed plan` on this file shows the noise
model:
  backbone: identity  # every weight gets noise, so there are few
  head: shrink  # after the private training, each site departs from the common head as far as its rows justify
  loss: {loss}
  safety_net: true  # a site keeps the federated model only as far as it beats training alone
{threshold}\
method:
  kind: momentum
  lr: {lr:.2g}
  beta: 0.7
  batch_size: {batch_size}  # noise is added to a batch's sum, so a large one drowns less
  schedule: {{kind: cosine}}
{cohort}\
defence:
  f: {f}  # {tolerance}
  pre: [{steps[0]}]
  aggregator: {{kind: {steps[1]}}}
"""


@dataclass(frozen=True)
class PrivateDraft(LearningDraft):
    epsilon: float

    @property
    def rounds(self) -> int:
        return min(100, max(50, _REPLIES // self.cohort))

    @property
    def _defence(self) -> tuple[str, str]:
        """Attackers hide in the noise, but not from `caf`, which looks for a direction that they share."""
        return ("{kind: arc}", "caf") if self.cohort >= _LEAST_FILTERED else ("", "geometric_median")

    def text(self) -> str:
        usual = math.sqrt(self.inputs + 1) / 2
        clip = usual if self.rare_class is None else max(usual, _RARE_CLIP)
        own = {"epsilon": self.epsilon, "clip": clip, "lr": 1 / usual, "batch_size": 1024}
        return _TEMPLATE.format(**self._choices() | own)
