import os
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

# With usage stats off, Ray would still send its makers a report that says so.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "nowhere"
# This keeps it on loopback, on any system.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1,localhost"


@pytest.fixture(scope="session")
def cluster():
    """A head node with no CPUs, which holds the driver. Tests add the nodes that work."""
    import ray
    from ray.cluster_utils import Cluster

    # Its sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        # Without this file in its home, Ray asks the clouds' metadata services where it runs, usage stats or no.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
        patch.setenv("HOME", folder)
        patch.setenv("RAY_TMPDIR", folder)
        head = {"num_cpus": 0, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            cluster.add_node(num_cpus=2)
            ray.init(address=cluster.address)
            assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
