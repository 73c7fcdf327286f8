"""The errors whose messages are written for the user."""

from rowwise.settings.faults import MOST_FAULTS, Fault


class Refusal(Exception):
    """The base of the errors that stop a request or a job. The message says what to do."""


class NotFound(Refusal):
    """The job, data set or other thing that a request names does not exist."""


class Forbidden(Refusal):
    """The caller's API key does not allow the request."""


class Conflict(Refusal):
    """The request does not fit the present state of what it names."""


class Busy(Refusal):
    """The service is at a limit, so the same request may succeed later."""


class Unavailable(Refusal):
    """A part of the service is down."""


class Unreachable(Refusal):
    """A source cannot be read here and now. Another attempt may fare better."""


class Absent(Refusal):
    """This machine lacks the kind of device that was asked for, but nothing is broken."""


class Invalid(Refusal):
    """A request or a spec has faults, which `faults` lists with their places."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(" ".join(map(str, faults[:MOST_FAULTS])))
        self.faults = faults
