"""RandK: a random few of the coordinates, chosen by the coordinator."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, final

from pydantic import Field

from steadfed_core.compressors.base import Codec, Compressor, Payload
from steadfed_core.compressors.dense import Dense
from steadfed_core.compressors.few_bits import FewBits
from steadfed_core.compressors.masks import mask
from steadfed_core.deferred import Tensor, torch
from steadfed_core.settings.base import SettingError, added
from steadfed_core.settings.defence import unfit_over_roster
from steadfed_core.vectors import Buffer

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation


@final
class RandK(Compressor):
    """Keeps `ratio` of the coordinates, and is unbiased. With `shared_mask` they are the same for a whole cohort.

    With `bits` each kept value is rounded to that many; under a shared mask, so is the coordinator's step.
    """

    kind: Literal["randk"] = "randk"
    ratio: float = Field(gt=0, le=1)
    shared_mask: bool = False
    bits: Annotated[int, Field(ge=1, le=8)] | None = added(None)

    def kept(self, d: int) -> int:
        return max(1, round(self.ratio * d))

    def codec(self, d: int, mask_seed: int, *, half: bool) -> Codec:
        return Sparse(d, self.kept(d), mask_seed, self.shared_mask, half, self.bits)

    def change_codec(self, count: int) -> Codec | None:
        return FewBits(count, self.bits) if self.bits and self.shared_mask else None

    def mask_label(self, client: str) -> str:
        return "" if self.shared_mask else client

    def common_count(self, d: int) -> int | None:
        return self.kept(d) if self.shared_mask else None

    @property
    def is_scattered(self) -> bool:
        return not self.shared_mask and self.ratio < 1

    def stretch(self, d: int) -> float:
        return math.sqrt(d / self.kept(d))

    def check(self, federation: "Federation") -> None:
        if federation.defence.over == "roster":
            raise unfit_over_roster("randk sends only a part of one", "Use quantize or no compression")
        stage = federation.usual_stage()
        if self.is_scattered and stage.aggregator.votes_per_coordinate(stage.f):
            raise SettingError(
                "compression.shared_mask",
                f"{stage.aggregator.kind} works per coordinate, but with independent randk masks most replies are zero "
                "at any one coordinate, so it would return zero.\nSet compression.shared_mask to true, or set "
                "defence.aggregator to a rule on whole vectors, such as geometric_median.",
            )


@final
@dataclass(frozen=True)
class Sparse(Codec):
    """The k values at a mask, times d/k. E‖Q(v) − v‖² = (d/k − 1)‖v‖²."""

    d: int
    k: int
    mask_seed: int
    shared: bool
    half: bool = False
    bits: int | None = None

    @property
    def values(self) -> Codec:
        """The codec of the kept values."""
        return Dense(self.k, self.half) if self.bits is None else FewBits(self.k, self.bits)

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def is_plain(self) -> bool:
        return self.shared and self.values.is_plain

    def mask(self, device: "torch.device") -> Tensor:
        return mask(self.mask_seed, self.d, self.k).to(device)

    def encode(self, vector: Tensor, seed: int) -> Buffer:
        return self.values.encode((vector.index_select(0, self.mask(vector.device)) * (self.d / self.k)).float(), seed)

    def is_finite(self, payload: Payload) -> bool:
        return self.values.is_finite(payload)

    def decode(self, payload: Payload, device: "torch.device") -> Tensor:
        values = self.values.decode(payload, device)
        return values if self.shared else values.new_zeros(self.d).index_copy_(0, self.mask(device), values)

    def common_coordinates(self, device: "torch.device") -> Tensor | None:
        return self.mask(device) if self.shared else None

    def encode_as_decoded(self, values: Tensor, seed: int) -> Buffer:
        return self.values.encode_as_decoded(values, seed) if self.shared else self.encode(values, seed)
