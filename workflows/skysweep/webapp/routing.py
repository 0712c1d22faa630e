"""Routing of API requests. An endpoint takes a `RequestContext`, and further arguments validated by their types."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, validate_call
from pydantic_core import core_schema
from starlette.responses import Response

if TYPE_CHECKING:
    from skysweep.webapp.session import ReviewSession

Function = TypeVar("Function", bound=Callable[..., Any])
Row = Annotated[int, Field(ge=0, lt=2**62)]
Name = Annotated[str, Field(max_length=1000)]


@dataclass(frozen=True)
class RequestContext:
    """The logged-in `user`, the `session` of the store that the request names, and the `sessions` of all stores."""

    user: str
    session: "ReviewSession"
    sessions: "list[ReviewSession]"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls)


class Router:
    """A table of endpoints, which the app serves at ``api/PATH``.

    ``add_route(method, path)`` returns the decorator of an endpoint. The endpoint takes the request's context, with
    its ``user`` and the store's ``session``, and further arguments that are validated by their type annotations.

    Examples
    --------
    >>> router = Router()
    >>> @router.add_route("GET", "row-count")
    ... def get_row_count(context):
    ...     return {"rows": context.session.store.table().rows}
    """

    def __init__(self) -> None:
        self.endpoints: dict[tuple[str, str], Callable[..., Any]] = {}

    def add_route(self, method: Literal["GET", "POST"], path: str) -> Callable[[Function], Function]:
        """Return a decorator that registers an endpoint. Only POST requests are checked for a CSRF token."""

        def register_endpoint(function: Function) -> Function:
            self.endpoints[method, path] = validate_call(config=ConfigDict(allow_inf_nan=False))(function)
            return function

        return register_endpoint


def build_download(filename: str, write: Callable[[Path], object]) -> Response:
    """Return the file that `write` creates as an attachment. `filename` must not come from the request."""
    with tempfile.TemporaryDirectory(prefix="skysweep-") as directory:
        write(path := Path(directory, filename))
        headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
        return Response(path.read_bytes(), headers=headers, media_type="application/octet-stream")
