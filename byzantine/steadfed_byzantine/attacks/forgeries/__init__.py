"""The attacks that replace a client's vector, and so can also be the `strike` of one that waits for its moment."""

from steadfed_byzantine.attacks.base import FORGERIES, AnyForgery, Forgery
from steadfed_byzantine.attacks.forgeries.adaptive import Adaptive
from steadfed_byzantine.attacks.forgeries.alie import Alie
from steadfed_byzantine.attacks.forgeries.bounded import Bounded
from steadfed_byzantine.attacks.forgeries.camps import Camps
from steadfed_byzantine.attacks.forgeries.custom import PluginForgery
from steadfed_byzantine.attacks.forgeries.drift import Drift
from steadfed_byzantine.attacks.forgeries.evade import Evade
from steadfed_byzantine.attacks.forgeries.fang_krum import FangKrum
from steadfed_byzantine.attacks.forgeries.fang_trim import FangTrim
from steadfed_byzantine.attacks.forgeries.frame import Frame
from steadfed_byzantine.attacks.forgeries.hidden import Hidden
from steadfed_byzantine.attacks.forgeries.inflate_radius import InflateRadius
from steadfed_byzantine.attacks.forgeries.inside_radius import InsideRadius
from steadfed_byzantine.attacks.forgeries.ipm import Ipm
from steadfed_byzantine.attacks.forgeries.lookalike import Lookalike
from steadfed_byzantine.attacks.forgeries.mimic import Mimic
from steadfed_byzantine.attacks.forgeries.mimic_search import MimicSearch
from steadfed_byzantine.attacks.forgeries.noise import Noise
from steadfed_byzantine.attacks.forgeries.optimised_backdoor import OptimisedBackdoor
from steadfed_byzantine.attacks.forgeries.poisoned_fl import PoisonedFl
from steadfed_byzantine.attacks.forgeries.rop import Rop
from steadfed_byzantine.attacks.forgeries.scaling import Scaling
from steadfed_byzantine.attacks.forgeries.shift_back import ShiftBack
from steadfed_byzantine.attacks.forgeries.sign_flip import SignFlip
from steadfed_core.settings.variant import Family

FORGERIES.members |= Family(Forgery, globals()).members  # type: ignore[type-abstract]
