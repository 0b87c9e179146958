import errno
import os
import pickle

import grpc
import pytest

from vgfserve.errors import Code, NotFoundError, ServiceError, as_service_error


@pytest.mark.parametrize("kind", ServiceError.__subclasses__())
def test_each_error_has_a_grpc_code_and_can_be_pickled(kind):
    copy = pickle.loads(pickle.dumps(kind("why")))
    assert (type(copy), str(copy)) == (kind, "why")
    assert copy.code.name in grpc.StatusCode.__members__


def test_a_service_error_stays_as_it_is():
    error = NotFoundError("why")
    assert as_service_error(error) is error


@pytest.mark.parametrize(
    ("number", "code", "message"),
    [
        (errno.ENOSPC, Code.RESOURCE_EXHAUSTED, "disk is full"),
        (errno.EDQUOT, Code.RESOURCE_EXHAUSTED, "disk is full"),
        (errno.EMFILE, Code.RESOURCE_EXHAUSTED, "run out of a resource"),
        (errno.EROFS, Code.FAILED_PRECONDITION, "may not read or write"),
        (errno.EACCES, Code.FAILED_PRECONDITION, "may not read or write"),
    ],
)
def test_a_fault_of_the_machine_is_explained_without_its_path(number, code, message, caplog):
    error = as_service_error(OSError(number, os.strerror(number), "/private/path"))
    assert error.code is code
    assert message in str(error)
    assert os.strerror(number) in str(error)
    assert "private" not in str(error)
    assert not caplog.records


def test_running_out_of_memory_is_a_limit():
    assert as_service_error(MemoryError()).code is Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("bug", [KeyError("private"), OSError(errno.EIO, "private"), OSError("private")])
def test_anything_else_is_logged_and_its_client_told_only_its_type(bug, caplog):
    error = as_service_error(bug)
    assert error.code is Code.INTERNAL
    assert type(bug).__name__ in str(error)
    assert "private" not in str(error)
    assert [record.exc_info[1] for record in caplog.records] == [bug]
