"""How files of arrays and images are read, where a file cannot say so itself."""

from typing import Annotated, Any, Literal

from pydantic import Field

from steadfed_core.settings.base import Positive, Section, added

# How an image stores a value, if not in 8 bits.
Depth = Literal["int16", "int32", "float"]


class Layout(Section):
    """Keys of an experiment's `data` and of the schema. They are settled once, so every file is read alike."""

    first_index: Annotated[int, Field(ge=0, le=1)] | None = added(None)  # of LIBSVM's features
    channels: Literal["first", "last"] | None = added(None)  # in arrays whose shape does not tell
    white: dict[Depth, Positive] | None = added(None)  # the stored value that is read as 255
    background: Annotated[int, Field(ge=0, le=255)] | None = added(None)  # the grey behind transparent pixels
    crop: bool | None = added(None)  # whether an image of other proportions keeps its middle, or is squeezed
    raw_inputs: bool | None = added(None)  # whether the inputs, such as ids, are spared standardisation

    def layout_keys(self) -> dict[str, Any]:
        """Those that are set."""
        return {key: value for key in Layout.model_fields if (value := getattr(self, key)) is not None}
