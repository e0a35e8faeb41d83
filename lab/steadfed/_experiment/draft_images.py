"""Writes an experiment file that fits a folder of images, as SITE/CLASS/image."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from steadfed._experiment.draft import START
from steadfed._experiment.draft_pretrained import FOR_IMAGES, Named, PretrainedDraft, backbone_named
from steadfed._experiment.settings import read_experiment
from steadfed._experiment.setup import prepare
from steadfed._experiment.yaml_text import path_from
from steadfed_core.errors import InputError
from steadfed_core.models.pretrained import Preparation
from steadfed_core.settings.federation import Federation
from steadfed_core.settings.pretrained import Pretrained
from steadfed_runtime import events
from steadfed_runtime.documents import parse_yaml
from steadfed_runtime.pretrained.files import files_of
from steadfed_runtime.pretrained.loading import preparation
from steadfed_worker.data.images.decoding import Picture
from steadfed_worker.data.images.folders import image_files

_MEASURED = 200  # images
_LEAST_SIDE, _STRIDE = 64, 32

_DATA = """\
  kind: images
  path: {path}
  partition: {{kind: column, column: site}}
  test_fraction: 0.2
  task: classification
  shape: [3, {side}, {side}]
  crop: true  # an image of other proportions keeps its middle, and is not squeezed
"""


def draft_images(data: Path, out: Path, named: Named | None) -> tuple[str, Federation]:
    """The file's text, and the federation that it stands for."""
    files = image_files(data, with_labels=True)
    places = [file.relative_to(data).parts for file in files]
    if len(places[0]) != 3:
        raise InputError(
            f"{data} has its images as CLASS/image, so it is one site. Put each site's in a folder of its own, as "
            "SITE/CLASS/image. To deal one folder out to made-up sites, see docs/arrays.md."
        )
    areas = [Picture(str(file), file).header().area for file in files[:: -(-len(files) // _MEASURED)]]
    typical = round(statistics.median_low(areas) ** 0.5)
    backbone = backbone_named(named or FOR_IMAGES, for_text=False)
    own = preparation(files_of(backbone))
    by_site: dict[str, list[str]] = {}
    for site, label, _ in places:
        by_site.setdefault(site, []).append(label)
    learning = learning_for_images(list(by_site.values()), sized(backbone, own, typical), out.parent, classify=True)
    path = path_from(out, data)
    block = _DATA.format(path=path, side=min(typical, round(own.side / own.crop)))
    text = START.format(use="Train with `steadfed run` on this file", rounds=learning.rounds) + block + learning.text()
    where = {"data.path": data, "model.backbone.name": backbone.name}
    experiment, document = read_experiment(parse_yaml(text, str(out)), where)
    with document.locating(), events.muted():
        return text, prepare(experiment).federation


def sized(backbone: Pretrained, own: Preparation, side: int) -> Pretrained:
    """Small images gain little from being enlarged more than twice, and the time goes with the area."""
    enough = max(_LEAST_SIDE, -(-2 * side // _STRIDE) * _STRIDE)
    if backbone.size is not None or own.is_fixed or enough >= own.side:
        return backbone
    return backbone.model_copy(update={"size": enough})


def learning_for_images(
    labels: Sequence[Sequence[object]], backbone: Pretrained, home: Path, *, classify: bool
) -> PretrainedDraft:
    """`labels` are by site."""
    counts, shares = [Counter(each) for each in labels], None
    if classify:
        classes = sorted({label for each in counts for label in each}, key=str)
        shares = np.mean([[each[label] / each.total() for label in classes] for each in counts], axis=0).tolist()
    return PretrainedDraft(len(labels), sum(map(len, labels)), 1, 1.0, shares, backbone, home)
