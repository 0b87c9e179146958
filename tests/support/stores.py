"""Puts bytes in a store, and looks at what it holds."""

from contextlib import closing, contextmanager

from vgfserve.store.staging import Announced, Staging

# A server's prelude. root heeds file modes only without CAP_DAC_OVERRIDE, and this gives up all capabilities.
HEED_FILE_MODES = "import ctypes; ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24))"


@contextmanager
def staged(store, *contents):
    """Bytes are attached, and a digest stands for a file that the store has."""
    files = [
        Announced(0, each, False) if isinstance(each, str) else Announced(len(each), "", True)
        for each in contents
    ]
    with closing(Staging(store, files, ["kernel"] * (len(files) - 1))) as staging:
        assert staging.begin() == []
        staging.write(memoryview(b"".join(each for each in contents if isinstance(each, bytes))))
        staging.seal()
        yield staging


def put(store, data, name="", module=None, version=0):
    with staged(store, *filter(None, (data, module))) as staging:
        return staging.commit(name, version)


def contents_of(store, digest):
    with store.blobs.open(store.manifests.read(digest).file) as file:
        return file.read()


def files_of(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def damage(server, model):
    (server.store / "blobs" / model.digest.removeprefix("sha256:")).write_bytes(b"damaged")


def place(path, data):
    """Writes a file of a model folder, so that no poll sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}")
    hidden.write_bytes(data)
    hidden.replace(path)
