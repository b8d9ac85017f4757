"""Networks, the block registry, the box decoder and checkpoint files."""

from yoloface.models.checkpoint import Checkpoint, load_checkpoint
from yoloface.models.coder import Coder
from yoloface.models.network import Network
from yoloface.models.registry import BLOCK_REGISTRY, register_block

__all__ = ["BLOCK_REGISTRY", "Checkpoint", "Coder", "Network", "load_checkpoint", "register_block"]
