"""Loaded by the autoscaler of the tests' cluster."""

from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """Each node unpacks jobs into a folder of its own, as it would on a disk of its own."""

    def _next_hex_node_id(self):
        node = super()._next_hex_node_id()
        ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME = f"runtime_resources_{node[-5:]}"
        return node
