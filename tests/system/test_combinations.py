import pytest

from support.combinations import COMBINATIONS, PAIRWISE, learns


@pytest.mark.parametrize("combination", [each for each in COMBINATIONS if each not in PAIRWISE], ids="-".join)
def test_every_sound_combination_learns_under_attack(tmp_path, combination):
    assert learns(tmp_path, combination)
