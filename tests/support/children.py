"""A server's child processes: planting code in them, and finding them."""

from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_IMPORTABLE = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})"


def in_children(package, code):
    """A prelude that has each "engine", or each "frontend", run this first. It may import tests."""
    program = (
        f"{_IMPORTABLE}\n{code}\nimport runpy; runpy.run_module('vgfserve.{package}', run_name='__main__')"
    )
    return f"""
import sys
from vgfserve.supervisor import child
child.command = lambda package, other=child.command: (
    [sys.executable, "-c", {program!r}] if package == {package!r} else other(package)
)
"""


def children_of(pid, module=""):
    """Those that are running, the oldest first. With a `module`, only those whose command names it."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *rest = path.read_text().rpartition(")")[2].split()
            if int(parent) == pid and state != "Z" and module in path.with_name("cmdline").read_text():
                found.append((int(rest[17]), int(path.parent.name)))
    return [child for _, child in sorted(found)]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def sockets_of(pid):
    found = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            found.add(str(link.readlink()))
    return {target for target in found if target.startswith("socket:")}


@contextmanager
def one_to_each_front_end(server, connect):
    """By process id, what `connect` gave. The kernel chooses, so it is called until each has one."""
    pids, found = server.children("frontend"), {}
    with ExitStack() as connections:
        while len(found) < len(pids):
            before = {pid: sockets_of(pid) for pid in pids}
            connection = connections.enter_context(connect())
            found |= {pid: connection for pid in pids if sockets_of(pid) - before[pid]}
        yield found
