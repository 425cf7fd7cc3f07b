from crowdtally import concurrency


def test_core_count_obeys_the_container_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(concurrency, "CGROUP_QUOTA_PATH", tmp_path / "cpu.max")
    monkeypatch.setattr(concurrency.os, "sched_getaffinity", lambda _: range(64), raising=False)
    for content, expected in [("max 100000", 64), ("250000 100000", 3)]:
        (tmp_path / "cpu.max").write_text(content)
        assert concurrency.get_core_count() == expected
