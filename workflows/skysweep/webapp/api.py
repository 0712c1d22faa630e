"""`review`: starts the review app's server."""

import errno
import ipaddress
import logging
import re
import socket
import threading
from contextlib import suppress

import uvicorn

from skysweep.core.arguments import ensure_list
from skysweep.core.errors import SkysweepError
from skysweep.core.filesystem import PathLike, resolve_path
from skysweep.io.known_catalogues import DEFAULT_RADIUS_ARCSEC, KnownCatalogues, KnownPaths
from skysweep.labels.accounts import read_account_names
from skysweep.labels.database import LabelBase, get_current_user, resolve_base_path
from skysweep.store.reader import Store, Stores, list_stores, open_stores
from skysweep.webapp.app import create_app
from skysweep.webapp.authentication import Authenticator
from skysweep.webapp.hooks import load_views
from skysweep.webapp.session import ReviewSession

log = logging.getLogger(__name__)

LOOPBACK, DEFAULT_PORT = "127.0.0.1", 8765
_PORT_ATTEMPTS = 50


def review(
    results: Stores,
    *,
    labels: PathLike | None = None,
    known: KnownPaths = (),
    known_radius: float = DEFAULT_RADIUS_ARCSEC,
    host: str = LOOPBACK,
    port: int | None = None,
    prefix: str = "",
    certificate: PathLike | None = None,
    seed: int = 0,
    wait: bool = True,
) -> "Server":
    """Serve the review app, and print a single-use link that logs you in.

    Parameters
    ----------
    results : path, Store, or a list of them
        Results, surveys of up to 10 million objects, or directories of results.
    labels : path, optional
        The label base, an SQLite file. By default the user's own.
    known : path or list of paths
        Catalogues with ``ra`` and ``dec`` columns, to cross-match with the candidates.
    known_radius : float
        Cross-match radius, in arcseconds.
    host : str
        The address to listen on. By default loopback.
    port : int, optional
        The TCP port, or 0 for any free one. By default 8765, or the next that is free.
    prefix : str
        The URL path prefix, for a proxy that does not strip it.
    certificate : path, optional
        A PEM file with a private key and its certificate chain, to serve HTTPS.
    seed : int
        Seed of the active learners.
    wait : bool
        Whether to block until interrupted. With False, as in a notebook, the server runs until its ``stop`` is called.

    Returns
    -------
    Server
        Has the login ``link`` and the method ``stop``, and is a context manager.

    Examples
    --------
    >>> server = review("anomalies.zarr", wait=False)  # doctest: +SKIP
    >>> server.link  # doctest: +SKIP
    'http://127.0.0.1:8765/?token=...'
    >>> server.stop()  # doctest: +SKIP
    """
    stores = open_stores(store for result in ensure_list(results) for store in _expand_results(result))
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    if not stores:
        raise SkysweepError("results is empty. Name a result to review.")
    if not re.fullmatch(r"[\w/.~@+-]*", prefix):
        raise SkysweepError(f"prefix must be a URL path such as /skysweep, got {prefix!r}.")
    catalogues = KnownCatalogues.from_options(known, known_radius, False)
    with _open_listener(host, port) as listener:
        if not certificate and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            log.warning("Passwords will be sent unencrypted. Pass --certificate, or use a TLS proxy.")
        database, views = LabelBase(resolve_base_path(labels)), load_views()
        sessions = [ReviewSession(store, views, database, catalogues, seed) for store in stores]
        server = Server(listener.dup(), sessions, prefix, certificate)
    if wait:
        # An interrupted Thread.join marks the thread as finished, and Python would then exit during live requests.
        with suppress(KeyboardInterrupt):
            server.ended.wait()
        server.stop()
    return server


def _expand_results(directory: PathLike | Store) -> list[PathLike | Store]:
    """Return the results inside `directory`, or `directory` itself if it contains none."""
    stores = [] if isinstance(directory, Store) else list_stores(resolve_path(directory))
    return [store for store in stores if "candidates" in store.table_names] or [directory]


def _open_listener(host: str, port: int | None) -> socket.socket:
    if not 0 <= (port or 0) < 2**16:
        raise SkysweepError(f"port must be from 1 to 65535, or 0 for any free port, got {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate_port in [*range(DEFAULT_PORT, DEFAULT_PORT + _PORT_ATTEMPTS), 0] if port is None else [port]:
        try:
            listener = socket.create_server((host, candidate_port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise SkysweepError(f"Cannot listen on {host}: {error.strerror}.") from None
        else:
            # Nagle's algorithm would delay each response's body by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise SkysweepError(f"Port {port} is in use. Choose another, or leave --port out.")


class Server:
    """A running review app."""

    def __init__(
        self, listener: socket.socket, sessions: list[ReviewSession], prefix: str, certificate: PathLike | None
    ) -> None:
        database = sessions[0].label_index.base
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        host = socket.getfqdn() if ipaddress.ip_address(address).is_unspecified else address
        self.url = f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}{prefix}/"
        self._authenticator = Authenticator(
            database, get_current_user(), port, lambda: print(f"For another browser: {self.link}", flush=True)
        )
        # The access log would record the login token.
        config = uvicorn.Config(
            create_app(sessions, self._authenticator, prefix),
            log_config=None,
            access_log=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=10,
            ssl_certfile=certificate,
        )
        try:
            config.load()
        except OSError as error:
            listener.close()
            raise SkysweepError(f"--certificate takes a PEM file with the key and its chain ({error}).") from None
        self._server = uvicorn.Server(config)
        self.ended = threading.Event()
        self._server_thread = threading.Thread(target=self._run_server, args=(listener,), daemon=True)
        self._server_thread.start()
        self._warm_up_threads = [
            threading.Thread(target=session.warm_up, args=(sessions,), daemon=True) for session in sessions
        ]
        for thread in self._warm_up_threads:
            thread.start()
        print(f"Open this link, which works once: {self.link}", flush=True)
        if names := read_account_names(database):
            log.info("%d with accounts can log in at %s", len(names), self.url)
        if is_local:
            log.info("From another machine, first: ssh -N -L %d:%s:%d %s", port, LOOPBACK, port, socket.gethostname())
        log.info("Labels are kept in %s", database.path)

    def _run_server(self, listener: socket.socket) -> None:
        try:
            self._server.run([listener])
        finally:
            self.ended.set()

    @property
    def link(self) -> str:
        """A single-use URL that logs in the user who started the server. Using it generates a new one."""
        return f"{self.url}?token={self._authenticator.one_time_token}"

    def stop(self) -> None:
        """Shut the server down, and wait for its threads."""
        self._server.should_exit = True
        for thread in (self._server_thread, *self._warm_up_threads):
            thread.join()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
