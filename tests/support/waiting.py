"""Waiting for something that runs beside the test."""

import time


def eventually(condition, seconds=90):
    """The condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return value


class Running:
    """A started command. A subclass gives `ended`, `output` and `events(name)`."""

    def until(self, condition, seconds=90):
        def check():
            ended = self.ended
            value = condition()
            assert value or not ended, self.output
            return value

        return eventually(check, seconds)

    def event(self, name):
        return self.until(lambda: self.events(name))[0]

    @property
    def address(self):
        return self.event("listening")["address"]
