"""`--models s3://bucket/prefix`. Importing this needs the `s3` extra."""

import os
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from obstore.exceptions import BaseError
from obstore.exceptions import PreconditionError as ReplacedError
from obstore.store import S3Store

from vgfserve.errors import PreconditionError
from vgfserve.store.watched_folder import CHANGED, CHUNK_BYTES, FoundFile, Survey, is_watched

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])"
_URL = re.compile(
    rf"s3://(?:(?P<endpoint>https?://{_HOST}(?::[0-9]+)?|{_HOST}:[0-9]+)/+)?"
    r"(?P<bucket>[a-z0-9][a-z0-9_.-]*)(?:/(?P<prefix>[^\0-\x1f\x7f]*))?",
    re.IGNORECASE | re.ASCII,
)
_ENDPOINT = re.compile(
    rf"https?://{_HOST}(?::(?P<port>[0-9]{{1,5}}))?(?:/[\w./~%-]*)?", re.IGNORECASE | re.ASCII
)
_ENDPOINT_VARIABLES = (
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT",
)  # the first that is set counts
# obstore panics at each request if one of these cannot go into a header or a host's name.
_WORD_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")

# The next poll tries again anyway. A download may take as long as it likes, if bytes keep coming.
_TIMEOUTS: "ClientConfig" = {"connect_timeout": "3s", "read_timeout": "5s", "timeout": "1day"}
_RETRIES: "RetryConfig" = {"max_retries": 2, "retry_timeout": timedelta(seconds=3)}


class Bucket:
    """A `Source`. Making one sends nothing. A URL or variable that cannot work is a PreconditionError."""

    def __init__(self, url: str) -> None:
        endpoint, bucket, prefix = _split(url)
        _check_variables()
        self.location = url.rstrip("/")
        self._outage = ""  # since the last listing. Until the next, reads do not each wait for a timeout
        # This key outranks the others for an endpoint, whether they are given here or in the environment.
        config: Any = {"aws_endpoint_url_s3": endpoint} if endpoint else {}
        options: ClientConfig = {**_TIMEOUTS, "allow_http": True}
        try:
            if authorities := os.environ.get("AWS_CA_BUNDLE"):
                options["root_certificate"] = Path(authorities).read_bytes()
            self._store = S3Store(
                bucket, prefix=prefix or None, config=config, client_options=options, retry_config=_RETRIES
            )
        except (BaseError, ValueError, OSError) as error:
            raise PreconditionError(f"--models: check the AWS_* variables: {_describe(error)}") from None

    async def survey(self) -> Survey:
        files = []
        with self._translating():
            async for page in self._store.list(chunk_size=1000):
                files += [
                    FoundFile(
                        each["path"],
                        each["size"],
                        int(each["last_modified"].timestamp() * 1e9),
                        each["e_tag"] or "",
                    )
                    for each in page
                    if is_watched(each["path"])
                ]
        self._outage = ""
        return Survey(files, None)

    async def read(self, file: FoundFile) -> AsyncGenerator[bytes, None]:
        if self._outage:
            raise OSError(self._outage)
        with self._translating():
            result = await self._store.get_async(
                file.path, options={"if_match": file.tag} if file.tag else {}
            )
            if result.meta["size"] != file.size:
                raise ReplacedError
            async for data in result.stream(min_chunk_size=CHUNK_BYTES):
                yield bytes(data)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except ReplacedError:
            raise OSError(CHANGED) from None
        except Exception as error:
            if "HttpError" in str(error):
                self._outage = _describe(error)
            raise OSError(_describe(error)) from None


def _split(url: str) -> tuple[str, str, str]:
    """The endpoint if one is set, the bucket and the prefix. Errors quote none, for fear of secrets."""
    found = _URL.fullmatch(url)
    segments = [each for each in (found["prefix"] or "").split("/") if each] if found else []
    if not found or {".", ".."} & set(segments):
        raise PreconditionError(
            "--models: expected s3://BUCKET/PREFIX or s3://[https://]HOST:PORT/BUCKET/PREFIX, "
            "with any credentials in the AWS_* variables"
        )
    origin, endpoint = "the URL's endpoint", found["endpoint"] or ""
    if not endpoint:
        origin = next(filter(os.environ.get, _ENDPOINT_VARIABLES), "")
        endpoint = os.environ.get(origin, "")
    elif "://" not in endpoint:
        endpoint = f"http://{endpoint}"  # as in Triton
    if endpoint and not ((parts := _ENDPOINT.fullmatch(endpoint)) and int(parts["port"] or 0) < 1 << 16):
        raise PreconditionError(f"--models: {origin} must be http://HOST[:PORT] or https://HOST[:PORT]")
    return endpoint.rstrip("/"), found["bucket"], "/".join(segments)


def _check_variables() -> None:
    for name in _WORD_VARIABLES:
        if re.search(r"[^!-~]", os.environ.get(name, "")):
            raise PreconditionError(f"--models: {name} holds a space, a line break or another odd character")


def _describe(error: Exception) -> str:
    """One line, the same at each attempt. obstore's has times, URLs, and a body that may repeat a token."""
    text = str(error)
    if code := re.search(r"<Code>([\w.]{1,60})</Code>", text):
        return f"the object store answered {code[1]}"
    if status := re.search(r"status code: (\d{3}[A-Za-z ]*)", text):
        return f"the object store answered {status[1].strip()}"
    if "invalid path" in text:
        return "an object's name has a control character, or an empty part; rename or delete that object"
    if "redirect" in text:
        return "the bucket is in another region; set AWS_REGION"
    if "HttpError" not in text:
        return text.partition("\n")[0].removeprefix("Generic S3 error: ")[:200]
    # The request may also have been for credentials, so it is named.
    host = re.search(r"https?://(?:[^/\s]*@)?([^/\s?]+)", text)
    cause = re.search(r'TimedOut|InvalidCertificate|InvalidContentType|(?<=message: ")[^"]+|dns error', text)
    words = {
        "TimedOut": "timed out",
        "InvalidCertificate": "its certificate is not trusted",
        "InvalidContentType": "it does not speak TLS",
    }
    reason = words.get(cause[0], cause[0]) if cause else "the connection failed"
    return f"no answer from {host[1] if host else 'the object store'}: {reason}"
