"""The size of the tuned kernels' pool, on a machine of 64 CPUs whose /proc is made up."""

import os

import pytest

from opforge_kernels.fast.native.cpus import thread_count

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.fixture
def threads(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def count(memberships, kind, files, root="/"):
        for name, text in files.items():
            file = tmp_path / "the groups" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{text}\n")
        folder = str(tmp_path / "the groups").replace(" ", r"\040")
        mounts = (
            f"1 0 8:1 / / rw - ext4 /dev/sda rw\n9 1 0:9 {root} {folder} rw shared:4 - {kind}\n"
        )
        (tmp_path / "mountinfo").write_text(mounts)
        (tmp_path / "cgroup").write_text(f"{memberships}\n")
        return thread_count(tmp_path)

    return count


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("200000 100000", 2),
        ("250000 100000", 3),
        ("1000 100000", 1),
        ("4000000 100000", 16),
        ("max 100000", 16),
        ("100000 0", 16),
        ("", 16),
    ],
)
def test_a_quota_in_either_version(threads, limit, expected):
    quota, _, period = limit.replace("max", "-1").partition(" ")
    files = {"a/cpu.cfs_quota_us": quota, "a/cpu.cfs_period_us": period}
    assert threads("3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/b", V1, files) == expected
    assert threads("0::/", V2, {"cpu.max": limit}) == expected


def test_the_tightest_group_above_the_process_decides(threads):
    limits = {"": "8 1", "a/": "3 1", "a/b/": "max 1", "a/b/c/": "5 1", "a/other/": "1 1"}
    assert threads("0::/a/b/c", V2, {f"{k}cpu.max": v for k, v in limits.items()}) == 3


@pytest.mark.parametrize(("group", "expected"), [("/box/1", 4), ("/box/1/job", 2), ("/", 4)])
def test_a_container_sees_only_its_part_of_the_tree(threads, group, expected):
    files = {"cpu.cfs_quota_us": 4, "job/cpu.cfs_quota_us": 2}
    files |= {"cpu.cfs_period_us": 1, "job/cpu.cfs_period_us": 1}
    assert threads(f"2:cpu,cpuacct:{group}", V1, files, root="/box/1") == expected


def test_missing_or_strange_files_set_no_limit(threads, tmp_path):
    assert thread_count(tmp_path) == threads("nonsense", "", {"cpu.max": "1 1"}) == 16


@pytest.mark.parametrize(
    ("setting", "expected"), [("7", 7), ("1000000", 256), ("0", 2), ("-1", 2), ("many", 2)]
)
def test_a_variable_overrides_the_quota(threads, monkeypatch, setting, expected):
    monkeypatch.setenv("NUMBA_NUM_THREADS", setting)
    assert threads("0::/", V2, {"cpu.max": "2 1"}) == expected
