import os
import time

from vgfserve.store.quarantine import Quarantine


def test_a_graph_is_quarantined_after_three_faults_and_for_an_hour(tmp_path):
    quarantine, digest = Quarantine(tmp_path), "sha256:" + "0" * 64
    for held in (False, False, True):
        quarantine.record(digest)
        assert quarantine.holds(digest, has_shaders=False) is held
    (path,) = (tmp_path / "faults").iterdir()
    os.utime(path, (0, time.time() - 3601))
    assert not quarantine.holds(digest, has_shaders=False)
    assert quarantine.holds(digest, has_shaders=True)
