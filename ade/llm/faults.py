"""How a request to a model can fail, once trying it again is of no use."""

from ade.errors import AdeError, Paused


class ModelUnavailable(Paused):
    """An outage, a spent quota or a revoked key. Nothing is wrong with the request, so the Run can go on later."""


class RequestRefused(AdeError):
    """The server will not take this request."""


class ContextOverflow(RequestRefused):
    """The request is longer than the model's context."""


class ToolsUnsupported(RequestRefused):
    """The server takes no tools."""


class Misconfigured(ModelUnavailable):
    """The key, the address or the model's name is wrong."""


class RequestHalted(ModelUnavailable):
    """The caller halted before the request had an answer."""


class AllowanceSpent(AdeError):
    """Another request could spend more tokens than are allowed."""
