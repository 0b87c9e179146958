"""For tests of a server that follows a folder or a bucket."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.served import add

CANNOT_FOLLOW = "cannot follow the model folder; what is served stays"
RECOVERED = "following the model folder again"


@contextmanager
def traffic(server, model):
    """Yields the answers as they come. A request that fails, fails the test."""

    def run():
        with server.client() as client:
            while not stop.wait(0.002):
                answers.append(add(client, model))

    answers, stop = [], threading.Event()
    with ThreadPoolExecutor(2) as threads:
        runs = [threads.submit(run) for _ in range(2)]
        try:
            yield answers
        finally:
            stop.set()
            for each in runs:
                each.result()


def broken(client):
    return {model.name: model.reason for model in client.list_broken_models()}
