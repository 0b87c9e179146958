import pytest

from vgfserve.supervisor.cpus import default_front_ends, quotas


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, [2.5]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000\n", "pod/box/cpu.max": "max 100000\n"}, [4]),
        (
            "3:cpu,cpuacct:/unseen",
            {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            [0.5],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(quotas(tmp_path, tmp_path / "membership")) == expected


def test_front_ends_follow_the_cpus():
    assert [default_front_ends(cpus) for cpus in (0.5, 2, 8, 16, 192)] == [1, 1, 2, 5, 8]
