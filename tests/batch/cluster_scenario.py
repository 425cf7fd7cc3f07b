"""Run `crowdtally count ARGUMENTS` on a new two-node Ray cluster on loopback, with workers that die.

It is a script, since Ray reads its environment when it is imported.
"""

import os
import signal
import sys
from pathlib import Path

from crowdtally.batch import cluster
from crowdtally.cli.app import main


class FaultyTask(cluster.BlockTask):
    """`crash-always.jpg` kills every worker that counts it, and `crash-once.jpg` kills the first."""

    def count_jobs(self, jobs):
        import ray

        markers = self.working_directory / "markers"
        (markers / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        names = {Path(job.image_path).name for job in jobs}
        if "crash-once.jpg" in names and not (markers / "crashed").exists():
            (markers / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if "crash-always.jpg" in names:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().count_jobs(jobs)


if __name__ == "__main__":
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # The head's API server queries cloud metadata addresses even with usage statistics off, and is not needed.
    Node.start_api_server = lambda *arguments, **options: None
    cluster.BlockTask, cluster.JOBS_PER_BLOCK, cluster.BLOCKS_PER_DATASET = FaultyTask, 2, 4
    cluster.RETRY_COUNT = 0  # each retry would start a new worker process
    Path("markers").mkdir()
    local_cluster = Cluster(enable_token_auth=False)
    try:
        for _ in range(2):
            local_cluster.add_node(
                num_cpus=1,
                num_gpus=0,
                node_ip_address="127.0.0.1",
                object_store_memory=100 * 2**20,
                include_dashboard=False,
                include_log_monitor=False,
                no_monitor=True,
            )
        main(["count", *sys.argv[1:], "--cluster", local_cluster.address])
    finally:
        local_cluster.shutdown()
