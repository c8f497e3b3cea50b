"""Failures whose messages are for the client."""

from http import HTTPStatus


class RequestError(Exception):
    """A request is refused."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class KernelError(Exception):
    """A kernel couldn't start, or has ended."""
