"""An unprivileged user on a test machine. Root sees and may do things that a cluster's users cannot."""

import copy
import pwd
import stat
import sys
from pathlib import Path

import skysweep
from skysweep_kernels.support.disk_cache import get_cache_directory

USER = pwd.getpwnam("nobody")


def is_traversable(directory):
    return bool(directory.stat().st_mode & stat.S_IXOTH)


def expose_directories(machine, directories):
    """Make `directories` reachable by any user in the machine's mount namespace only.

    A private ancestor, such as /root, is covered with an empty directory into which they are mounted.
    """
    directories_by_ancestor = {}
    for directory in sorted({Path(directory).resolve() for directory in directories}):
        if ancestor := next((parent for parent in reversed(directory.parents) if not is_traversable(parent)), None):
            directories_by_ancestor.setdefault(ancestor, []).append(directory)
    for ancestor, descendants in directories_by_ancestor.items():
        # Descriptor 3 still reaches the ancestor's content once it is covered.
        script = """
            set -e; umask 022; exec 3<"$0"; mount -t tmpfs -o mode=755 tmpfs "$0"
            for path; do mkdir -p "$0/$path"; mount --no-canonicalize --rbind "/proc/self/fd/3/$path" "$0/$path"; done
        """
        machine.run("sh", "-c", script, ancestor, *(path.relative_to(ancestor) for path in descendants))


def prepare_user(machine, base_directory):
    """Give USER read access to Python, skysweep and `base_directory`. Call it before any server starts."""
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    source_directory = Path(skysweep.__file__).parents[2]
    for directory in (base_directory, machine.directory):
        directory.chmod(0o755)
    expose_directories(machine, [sys.base_prefix, sys.prefix, source_directory, get_cache_directory(), base_directory])


def create_user_session(machine, home_directory):
    """A view of `machine` whose commands run as USER."""
    machine.run("chown", "-R", f"{USER.pw_uid}:{USER.pw_gid}", home_directory)
    session = copy.copy(machine)
    session.prefix = [*machine.prefix, "setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
    session.environment = {name: value for name, value in machine.environment.items() if not name.startswith("XDG_")}
    session.environment |= {
        "HOME": str(home_directory),
        "USER": USER.pw_name,
        "LOGNAME": USER.pw_name,
        "NUMBA_CACHE_DIR": str(get_cache_directory().parent),
    }
    return session
