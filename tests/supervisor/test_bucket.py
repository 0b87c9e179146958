"""A server whose `--models` is a bucket. tests/store/test_bucket.py has the URLs and the errors."""

from tests.support.minio import BUCKET, SECRET
from tests.support.model_folder import CANNOT_FOLLOW, RECOVERED, traffic
from tests.support.served import answer_or_code
from tests.support.server import Server, wait_until
from tests.support.stand_in import running_stand_in
from tests.support.stand_in_models import adder


def test_models_come_and_swap_under_load_and_outlast_the_store(minio, tmp_path):
    def problems(count):
        wait_until(lambda: len(server.events(CANNOT_FOLLOW)) >= count, "a report")
        seen = len(answers)
        wait_until(lambda: len(answers) > seen + 50, "more answers")
        return server.events(CANNOT_FOLLOW)[count - 1]["error"]

    objects, url = minio.client(), f"s3://{BUCKET}/live"
    with (
        running_stand_in(
            tmp_path,
            *("--models", url, "--poll-seconds", 0.05),
            environment={"AWS_ENDPOINT_URL": f"http://{minio.address}"},
        ) as server,
        server.client() as client,
    ):
        assert "is the prefix right?" in wait_until(lambda: server.events(CANNOT_FOLLOW))[0]["error"]
        objects.put("live/m/config.pbtxt", b"version_policy { latest { num_versions: 1 } }")
        objects.put("live/m/1/model.vgf", adder(1))
        wait_until(lambda: answer_or_code(client, "m") == 1)
        with traffic(server, "m") as answers:
            wait_until(lambda: answers)
            objects.put("live/m/2/model.vgf", adder(2))
            wait_until(lambda: answers[-1] == 2)
            assert answer_or_code(client, "m:1") == "NOT_FOUND"

            minio.kill()
            assert f"cannot list {url}: no answer from {minio.address}" in problems(2)
            assert len(server.events(CANNOT_FOLLOW)) == 2
            minio.start()
            objects.put("live/m/3/model.vgf", adder(3))
            wait_until(lambda: answers[-1] == 3)
            assert len(server.events(RECOVERED)) == 2

            reports = len(server.events(CANNOT_FOLLOW))
            objects.delete([f"live/m/{number}/model.vgf" for number in (1, 2, 3)])
            assert "has no models" in problems(reports + 1)
        assert set(answers) == {1, 2, 3}
        objects.put("live/EMPTY", b"")
        wait_until(lambda: answer_or_code(client, "m") == "NOT_FOUND")
        assert SECRET not in server.log()
        assert "Traceback" not in server.log()


def test_a_malformed_url_stops_the_server_with_one_line(aws_variables, tmp_path):
    server = Server(tmp_path, ["--models", "s3://"])
    try:
        assert server.process.wait(60) == 1
    finally:
        server.kill()
    (line,) = server.log().splitlines()
    assert "--models: expected s3://BUCKET/PREFIX" in line
