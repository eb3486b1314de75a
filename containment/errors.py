"""The one error type that reaches a person."""

TIMED_OUT = 124
FAILED = 125
NOT_FOUND = 127


class ContainmentError(Exception):
    """What went wrong, what to do about it, and the status to exit with."""

    def __init__(self, cause: str, fix: str = "", status: int = FAILED) -> None:
        super().__init__(cause, fix, status)
        self.cause = cause
        self.fix = fix
        self.status = status

    def __str__(self) -> str:
        return f"{self.cause}\n{self.fix}" if self.fix else self.cause
