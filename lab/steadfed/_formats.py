"""Figures as people read them."""


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_metric(name: str, value: float | None) -> str:
    return "not measured" if value is None else f"{value:.1%}" if name == "accuracy" else f"{value:.5g}"
