"""The `method`, `cohort` and `compression` blocks."""

from typing import Annotated, Literal

from pydantic import Field

from steadfed_core.settings.base import BARE_KIND, BY_KIND, Count, Positive, Section

NORM_WINDOW = 9  # rounds whose norms set the radius of `momentum` with compression


class Momentum(Section):
    kind: Literal["momentum"] = "momentum"
    lr: Positive
    beta: float = Field(default=0.9, ge=0, lt=1)
    batch_size: Count = 32
    clip: Positive | None = None
    update_norm: Positive | None = None
    local_steps: Count = 1
    local_lr: Positive | None = None


class Marina(Section):
    kind: Literal["marina"] = "marina"
    lr: Positive
    p: float = Field(gt=0, le=1)
    batch_size: Count = 32
    clip: Positive | None = None
    cap_radius: bool = True
    plus: bool = False
    full_batch_size: Count | None = None


class Cohort(Section):
    size: Count | None = None
    groups: dict[str, Count] | None = Field(default=None, min_length=1)
    full_size: Count | None = None
    deadline: float = Field(default=60.0, gt=0, le=1e7)
    quorum: Count | None = None


class NoCompression(Section):
    kind: Literal["none"] = "none"


class RandK(Section):
    kind: Literal["randk"] = "randk"
    ratio: float = Field(gt=0, le=1)
    shared_mask: bool = False

    def kept(self, d: int) -> int:
        return max(1, round(self.ratio * d))


class Quantize(Section):
    kind: Literal["quantize"] = "quantize"
    bits: int = Field(default=8, ge=2, le=16)


Method = Annotated[Momentum | Marina, BY_KIND, BARE_KIND]
Compression = Annotated[NoCompression | RandK | Quantize, BY_KIND, BARE_KIND]
