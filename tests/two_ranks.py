"""Runs the functions of a test file on two gloo ranks, which are started once for them all."""

import datetime
import json
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest


class TwoRanks:
    """It turns a function of a device mesh into a test."""

    def __init__(self, path):
        self.path, self.functions, self.failures = path, [], None

    def __call__(self, function):
        self.functions.append(function)

        def test():
            if self.failures is None:
                self.failures = self._run()
            failures = [rank[function.__name__] for rank in self.failures]
            assert not any(failures), "\n".join(failures)

        return test

    def _run(self):
        environment = os.environ | {
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"
        }
        with tempfile.TemporaryDirectory() as folder:
            commands = [[sys.executable, __file__, self.path, folder, rank] for rank in "01"]
            ranks = [subprocess.Popen(command, env=environment) for command in commands]
            if [rank.wait() for rank in ranks] != [0, 0]:
                pytest.fail("a rank ended with an error")
            return [json.loads(Path(folder, rank).read_text()) for rank in "01"]


def _main(path, folder, rank):
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh

    store, timeout = dist.FileStore(f"{folder}/store", 2), datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store=store, rank=int(rank), world_size=2, timeout=timeout)
    mesh, failures = init_device_mesh("cpu", (2,)), {}
    for function in runpy.run_path(path)["on_two_ranks"].functions:
        try:
            function(mesh)
            failures[function.__name__] = ""
        except (Exception, pytest.fail.Exception):
            failures[function.__name__] = traceback.format_exc()
    Path(folder, rank).write_text(json.dumps(failures))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    _main(*sys.argv[1:])
