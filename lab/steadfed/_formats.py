"""Figures as people read them."""

from rich import filesize


def format_bytes(count: float) -> str:
    return filesize.decimal(round(count))


def format_rate(value: float | None) -> str:
    return "not measured" if value is None else f"{value:.1%}"
