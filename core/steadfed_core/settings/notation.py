"""How the sites write their tables, where a file alone may not tell."""

from typing import Literal

from steadfed_core.settings.base import Section, added

DecimalMark = Literal["point", "comma", "quoted_comma"]


class Notation(Section):
    # What 4.250 and 4,250 mean in a file that has no clearer number. A file that is separated by commas
    # seldom has decimal commas too, so `comma` does not cover its 4.250, and `quoted_comma` does.
    decimal: DecimalMark | None = added(None)
    units: dict[str, str] = added({})  # by column: the sign or word that its numbers carry, such as % or kg
    header: list[str] | None = added(None)  # the columns of files that have no header row
