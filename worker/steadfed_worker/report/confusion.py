"""Which classes are taken for which."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class ClassResult:
    """One class, with the answers that its test rows got, by class index."""

    index: int
    name: str
    answers: Counter[int]
    given: int  # rows of any class that got this answer

    @property
    def rows(self) -> int:
        return self.answers.total()

    @property
    def recall(self) -> float | None:
        return self.answers[self.index] / self.rows if self.rows else None

    @property
    def precision(self) -> float | None:
        return self.answers[self.index] / self.given if self.given else None

    @property
    def mistakes(self) -> list[tuple[int, int]]:
        """The commonest wrong answers, with their counts."""
        return [(answer, rows) for answer, rows in self.answers.most_common(4) if answer != self.index][:3]


@dataclass(frozen=True)
class Confusion:
    names: list[str]
    counts: Counter[tuple[int, int]]  # by true class and answer

    @cached_property
    def classes(self) -> list[ClassResult]:
        """Those that occur, as the truth or as an answer."""
        answers: dict[int, Counter[int]] = {}
        given = Counter[int]()
        for (truth, answer), rows in self.counts.items():
            answers.setdefault(truth, Counter())[answer] = rows
            given[answer] += rows
        return [
            ClassResult(index, name, answers.get(index, Counter()), given[index])
            for index, name in enumerate(self.names)
            if index in answers or index in given
        ]

    @property
    def worst_first(self) -> list[ClassResult]:
        return sorted((each for each in self.classes if each.rows), key=lambda each: each.recall or 0)
