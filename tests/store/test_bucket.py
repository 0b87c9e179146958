import asyncio
import socket

import pytest

from tests.support.minio import BUCKET
from vgfserve.errors import PreconditionError
from vgfserve.store import bucket as bucket_module
from vgfserve.store.bucket import Bucket
from vgfserve.store.watched_folder import CHUNK_BYTES

pytestmark = pytest.mark.usefixtures("aws_variables")


@pytest.fixture
def objects(minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{minio.address}")
    return minio.client()


def files(bucket):
    return asyncio.run(bucket.survey()).files


def chunks(bucket, file, meanwhile=lambda: None):
    async def read():
        found = []
        async for data in bucket.read(file):
            found.append(data)
            meanwhile()
        return found

    return asyncio.run(read())


@pytest.mark.parametrize(
    "url",
    ["s3://{bucket}/forms/a b", "s3://{host}/{bucket}/forms/a b/", "S3://http://{host}/{bucket}//forms/a b"],
)
def test_each_form_of_url(minio, objects, monkeypatch, url):
    host = minio.address
    if "{host}" in url:  # which outranks the variables
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"https://{host}")
    for key in ("a b/é%41/1/model.vgf", "a b/.hidden/model.vgf", "a b/m/1/2/model.vgf", "a bc/m.vgf"):
        objects.put(f"forms/{key}", b"bytes")
    bucket = Bucket(url.format(host=host, bucket=BUCKET))
    (file,) = files(bucket)
    assert (file.path, chunks(bucket, file)) == ("é%41/1/model.vgf", [b"bytes"])


@pytest.mark.parametrize(
    "url",
    [
        "s3://",
        "s3:///a",
        "s3://127.0.0.1:9",
        "s3://127.0.0.1:99999/b",
        "s3://b/../a",
        "s3://me:hush@127.0.0.1:9/b",
    ],
)
def test_a_malformed_url_is_refused_in_one_line(url):
    with pytest.raises(PreconditionError, match=r"\A--models: .*\Z") as caught:
        Bucket(url)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:9", "AWS_ENDPOINT_URL must be http://"),
        ("AWS_ACCESS_KEY_ID", "dummy\n", "AWS_ACCESS_KEY_ID holds .* a line break"),
        ("AWS_CA_BUNDLE", "/nonexistent", "No such file"),
    ],
)
def test_a_variable_that_cannot_work_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(PreconditionError, match=message):
        Bucket("s3://bucket")


def test_a_wrong_bucket_secret_or_scheme_is_one_plain_line(minio, objects, monkeypatch):
    with pytest.raises(OSError, match=r"\Athe object store answered NoSuchBucket\Z"):
        files(Bucket("s3://other"))
    host = minio.address
    with pytest.raises(OSError, match=rf"\Ano answer from {host}: it does not speak TLS\Z"):
        files(Bucket(f"s3://https://{host}/{BUCKET}"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-but-wrong")
    with pytest.raises(OSError, match=r"\Athe object store answered SignatureDoesNotMatch\Z"):
        files(Bucket(f"s3://{BUCKET}"))


def test_a_store_that_is_dead_or_silent_is_given_up_on(monkeypatch):
    monkeypatch.setitem(bucket_module._TIMEOUTS, "read_timeout", "50ms")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        bucket = Bucket(f"s3://127.0.0.1:{silent.getsockname()[1]}/bucket")
        with pytest.raises(OSError, match=r"\Ano answer from 127.0.0.1:\d+: Connection refused\Z"):
            files(bucket)
        silent.listen()
        with pytest.raises(OSError, match=r": timed out\Z"):
            files(bucket)


def test_an_object_is_streamed_and_never_torn(objects):
    old, new = (bytes([value]) * (CHUNK_BYTES * 3 // 2) for value in (1, 2))
    objects.put("torn/m.vgf", old)
    bucket = Bucket(f"s3://{BUCKET}/torn")
    (file,) = files(bucket)
    first, *rest = chunks(bucket, file, meanwhile=lambda: objects.put("torn/m.vgf", new))
    assert len(first) < len(old)
    assert b"".join([first, *rest]) == old
    with pytest.raises(OSError, match="changed while it was being read"):
        chunks(bucket, file)
