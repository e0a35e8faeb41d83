"""How far pairs of members have agreed: the mean cosine of their replies, with older rounds counting less."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steadfed_core.deferred import Tensor, torch

Table = NDArray[np.float32]
Places = NDArray[np.intp]

WITNESSES = 128
_COMPARISONS = 2**14  # in one round, unless that leaves fewer witnesses than the next
_COLUMNS_AT_ONCE = 2**16  # so that a large model's replies are not copied whole
_FEWEST_HEARD = 16
_QUIET = (0.25, 0.6)  # of the typical length: a reply is wholly quiet below the first, and not at all above the second
_QUIET_AGREEMENT = 0.5


@dataclass(frozen=True)
class Meeting:
    """One round's cosines, between those who replied and some of the witnesses among them."""

    members: Places
    witnesses: Places
    cosines: Table

    @classmethod
    def of(cls, members: Places, rows: Tensor, norms: Tensor, typical: float, rng: np.random.Generator) -> "Meeting":
        """`rows` are the members' replies, and `typical` is a usual length.

        Very short replies count as agreeing, whatever their directions, since enough of them stall a robust rule.
        """
        present = rng.permutation(np.flatnonzero(members < WITNESSES))
        present = present[: max(_FEWEST_HEARD, _COMPARISONS // len(members))]
        chosen, lengths = torch.from_numpy(present).to(rows.device), norms.to(rows.device)[:, None]
        products = sum(
            part @ (part[chosen] / lengths[chosen]).nan_to_num_(0.0).to(rows.dtype).T
            for part in rows.split(_COLUMNS_AT_ONCE, dim=1)
        )
        cosines = (products / lengths).nan_to_num_(0.0).clamp_(-1, 1)
        quiet = np.interp(norms.cpu().numpy(), np.multiply(_QUIET, typical), (1, 0)) * (typical > 0)
        alike = cosines.cpu().numpy() + _QUIET_AGREEMENT * np.outer(quiet, quiet[present])
        return cls(members, members[present], alike.astype(np.float32))


@dataclass(frozen=True)
class Agreement:
    """A row for each member, and a column for each witness. The witnesses are the first members.

    A large roster is compared only with them, so the tables grow with the roster and not with its square.
    """

    sums: Table
    counts: Table

    @classmethod
    def empty(cls, members: int) -> "Agreement":
        return cls(*np.zeros((2, members, min(members, WITNESSES)), np.float32))

    def after(self, meeting: Meeting, visits: float) -> "Agreement":
        """It remembers about that many of each member's replies, however often members are sampled."""
        kept = np.float32(1 - len(meeting.members) / len(self.sums) / visits)
        sums, counts = self.sums * kept, self.counts * kept
        pairs, others = np.ix_(meeting.members, meeting.witnesses), meeting.members[:, None] != meeting.witnesses
        sums[pairs] += meeting.cosines * others
        counts[pairs] += others
        return Agreement(sums, counts)

    def reordered(self, before: Places) -> "Agreement":
        """For another roster. `before` has each member's earlier place, or -1."""
        fresh, witnesses = Agreement.empty(len(before)), before[:WITNESSES]
        rows, columns = np.flatnonzero(before >= 0), np.flatnonzero((witnesses >= 0) & (witnesses < WITNESSES))
        new, old = np.ix_(rows, columns), np.ix_(before[rows], before[columns])
        fresh.sums[new], fresh.counts[new] = self.sums[old], self.counts[old]
        return fresh
