"""The attacks on the learning. Nothing here imports torch before it forges."""

from steadfed_byzantine.attacks.backdoor import Backdoor
from steadfed_byzantine.attacks.base import Attack
from steadfed_byzantine.attacks.full_rounds_only import FullRoundsOnly
from steadfed_byzantine.attacks.label_flip import LabelFlip
from steadfed_byzantine.attacks.label_shuffle import LabelShuffle
from steadfed_byzantine.attacks.majority_only import MajorityOnly
from steadfed_byzantine.attacks.on_off import OnOff
from steadfed_byzantine.attacks.sleeper import Sleeper
from steadfed_byzantine.attacks.withhold import Withhold
