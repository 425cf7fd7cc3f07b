import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.batch.helpers import QUICK, SCENE, read_rows, write_photo, write_photos

SCENARIO_PATH = Path(__file__).with_name("cluster_scenario.py").absolute()


@pytest.mark.skipif(not find_spec("ray"), reason="needs the cluster extra")
def test_two_nodes_give_the_local_rows_despite_bad_files_and_dead_workers(run_count):
    write_photos(Path("in"), 6)
    for name in ("003/crash-once.jpg", "005/crash-always.jpg", "é.jpg"):
        write_photo(Path("in", name))
    Path("in/empty.jpg").touch()
    Path("scene.toml").write_text(SCENE)
    arguments = ("in", "--scene", "scene.toml", "--density-dir", "out")
    with tempfile.TemporaryDirectory() as ray_directory:  # tmp_path is too long for a Unix socket's path
        environment = os.environ | {
            "RAY_TMPDIR": ray_directory,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this restricts Ray to loopback
        }
        command = [sys.executable, SCENARIO_PATH, *map(str, QUICK + arguments), "--csv", "cluster.csv"]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400, check=False)
    assert process.returncode == 1, process.stderr
    assert "error: in/005/crash-always.jpg: its cluster worker failed" in process.stderr
    assert "Traceback" not in process.stderr
    assert len(process.stdout.splitlines()) == 8 * 3  # each counted image, with its two zones
    assert len(list(Path("out").rglob("*.npy"))) == 8
    assert Path("markers/crashed").exists()
    assert len(list(Path("markers").glob("node-*"))) == 2

    run_count(*arguments, "--csv", "local.csv")
    row_pairs = zip(read_rows(Path("cluster.csv")), read_rows(Path("local.csv")), strict=True)
    assert [row["image_path"] for row, expected in row_pairs if row != expected] == ["in/005/crash-always.jpg"]


@pytest.mark.skipif(not find_spec("ray"), reason="needs the cluster extra")
def test_lost_blocks_are_marked_and_a_failed_dataset_restarts(monkeypatch):
    from crowdtally.batch import cluster

    def iterate_rows(rows):
        for row in rows:
            if row["index"] == 3:
                raise cluster.RayError
            if row["index"] not in (1, 5):
                yield {"index": row["index"], "records": row["jobs"]}

    def create_dataset(rows, **options):
        return Mock(**{"map.return_value.iter_rows.return_value": iterate_rows(rows)})

    monkeypatch.setattr(cluster.ray.data, "from_items", create_dataset)
    assert list(cluster.map_blocks("abcdef", Mock(), {})) == ["a", None, "c", None, "e", None]


def test_missing_extra_is_named(run_count, monkeypatch):
    monkeypatch.setattr("crowdtally.errors.find_spec", lambda name: None)
    result = run_count("x.jpg", "--cluster", "auto")
    assert result.exit_status == 2
    assert "[cluster]" in result.stderr
