"""A site's own copy of the pretrained model that a plan asks for."""

from pathlib import PurePath

from steadfed_core.errors import InputError
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_runtime.pretrained.files import files_of
from steadfed_runtime.terminal import literal


def own_copy(asked: Pretrained, digest: str | None, named: Plugin | str | None) -> Pretrained:
    """`named` is what this site chose: a name on the Hub, or a folder. Nothing else is fetched or read."""
    if not isinstance(named, str):
        which = f"{literal(asked.name)}. Pass that name" if asked.can_be_fetched else "from a folder. Pass your copy's"
        raise InputError(
            f"a site reads only a model that it names itself, and this federation's pretrained model is {which} "
            "as --backbone."
        )
    is_same = named in (asked.name, asked.repository) and not PurePath(named).is_absolute()
    own = asked.model_copy(update={"name": named, "revision": asked.revision if is_same else None})
    if (found := files_of(own).digest) != digest:
        wanted = literal(asked.name) if asked.can_be_fetched else "the federation's model"
        raise InputError(
            f"{named} is not {wanted} as it was trained with: the SHA-256 of its files is {found[:16]}…, not "
            f"{literal(digest or '')[:16]}…. Get the same files, and pass their folder as --backbone."
        )
    return own
