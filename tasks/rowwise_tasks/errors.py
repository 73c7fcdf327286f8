"""The errors whose messages are written for the user."""

from rowwise.settings.faults import Fault

MOST_FAULTS = 100
"""That are listed for one request."""


class Refusal(Exception):
    """A request or a job cannot go on. The message says why, and how to mend it."""


class NotFound(Refusal):
    pass


class Conflict(Refusal):
    """The request does not fit the present state of what it names."""


class Busy(Refusal):
    """The same request may succeed later."""


class Unavailable(Refusal):
    """A part of the service is down."""


class Unreachable(Refusal):
    """A source cannot be read here and now. Another attempt may fare better."""


class Absent(Refusal):
    """This machine has no such device, which is no fault of its own."""


class Invalid(Refusal):
    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(" ".join(map(str, faults[:MOST_FAULTS])))
        self.faults = faults
