"""The files in deploy/ must keep up with the server. `.ci/check-deploy` checks their syntax."""

import re
from pathlib import Path

import typer

from tests.support.server import running_server
from vgfserve.cli.serve import serve

DEPLOY = Path(__file__).parents[2] / "deploy"
FILES = [path for path in DEPLOY.rglob("*") if path.is_file()]


def mentions(pattern, files=FILES):
    found = {match for path in files for match in re.findall(pattern, path.read_text())}
    assert found, pattern
    return found


def test_every_metric_and_label_exists(tmp_path):
    with running_server(tmp_path) as server:
        samples = dict(re.findall(r"^(vgf_\w+)(\S*.*) \S+$", server.metrics_text(), re.MULTILINE))

    assert mentions(r"\bvgf_[a-z_]+") <= samples.keys()
    for metric, selector in mentions(r"\b(vgf_[a-z_]+)\{(.*?)\}"):
        labels = set(re.findall(r"(\w+)(?:=|!=)", selector)) - {
            "instance",
            "namespace",
            "pod",
        }  # Prometheus's
        assert labels <= set(re.findall(r'(\w+)="', samples[metric])), metric


def test_every_option_and_variable_exists():
    app = typer.Typer()
    app.command()(serve)
    options = typer.main.get_command(app).params
    manifests = [path for path in FILES if path.suffix == ".yaml"]

    assert mentions(r"--[a-z][a-z-]+", manifests) <= {name for option in options for name in option.opts}
    assert mentions(r"VGF_SERVE_[A-Z_]+") <= {option.envvar for option in options}
