"""Triton's own clients behind one face, so that a test holds both transports to one rule; and plain HTTP."""

import http.client
import json
from contextlib import closing
from types import SimpleNamespace

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

from tests.support.server import PATIENCE

TRANSPORTS = {"grpc": tritonclient.grpc, "http": tritonclient.http}


def tensors(api, arrays, **options):
    return [
        api.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, **options)
        for name, x in arrays.items()
    ]


class Triton:
    """It has a connection of its own. All that it does not define is the unmodified client's."""

    def __init__(self, server, transport):
        self.api = TRANSPORTS[transport]
        if transport == "grpc":
            own_connection = [("grpc.use_local_subchannel_pool", 1)]
            self._client = self.api.InferenceServerClient(server.address, channel_args=own_connection)
        else:
            self._client = self.api.InferenceServerClient(server.http_address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.close()

    def __getattr__(self, name):
        return getattr(self._client, name)

    def run(self, model, arrays, output="output_0", classes=0, **options):
        outputs = [self.api.InferRequestedOutput(output, class_count=classes)]
        return self.infer(model, tensors(self.api, arrays), outputs=outputs, **options).as_numpy(output)

    def described(self, kind, model):
        """Its "metadata" or its "config", with numbers as numbers."""
        if self.api is tritonclient.http:
            return getattr(self, f"get_model_{kind}")(model)
        found = getattr(self, f"get_model_{kind}")(model, as_json=True)
        return json.loads(json.dumps(found.get("config", found)), object_hook=_with_numbers)


def _with_numbers(entry):
    return entry | {key: list(map(int, entry[key])) for key in ("shape", "dims") if key in entry}


def fetch(server, path, body=None, headers=None, method=None, tls=None):
    """A POST if it has a body. The answer has `status`, `headers`, `body` and, if that is JSON, `json`."""
    kind, options = (
        (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    )
    with closing(kind(server.http_address, timeout=PATIENCE, **options)) as connection:
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return read_answer(connection.getresponse())


def read_answer(response):
    answer = SimpleNamespace(status=response.status, headers=response.headers, body=response.read())
    is_plain_json = (
        response.headers["Content-Type"] == "application/json" and not response.headers["Content-Encoding"]
    )
    answer.json = json.loads(answer.body) if is_plain_json and answer.body else None
    return answer
