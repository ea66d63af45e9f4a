"""Containers, and Windows' encodings."""

import io
import sys

import pytest

from mixsift import limits
from mixsift.cli import main

VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/one\n",
    "sys/fs/cgroup/jobs/memory.max": "1000\n",
    "sys/fs/cgroup/jobs/memory.current": "700\n",
    "sys/fs/cgroup/jobs/memory.stat": "anon 500\ninactive_file 200\n",
    "sys/fs/cgroup/jobs/one/memory.max": "max\n",
    "sys/fs/cgroup/jobs/one/memory.current": "10\n",
    "sys/fs/cgroup/jobs/one/memory.stat": "inactive_file 0\n",
}
VERSION_1 = {
    "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/hidden\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "700\n",
    "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 100\n",
}


@pytest.mark.parametrize(("files", "room"), [(VERSION_2, [500]), (VERSION_1, [400]), ({}, [])])
def test_a_containers_limit_bounds_the_free_memory(files, room, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(limits._room_in_control_groups(tmp_path)) == room
    monkeypatch.setattr(limits, "_room_in_control_groups", lambda: room)
    assert (limits.available_memory() <= 500) == bool(room)


def test_redirected_output_keeps_chinese_names(monkeypatch):
    file = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", file)
    assert main(["candidates", "成绩 ~ 年龄"]) == 0
    assert "成绩 ~ 年龄" in file.buffer.getvalue().decode("utf-8")
