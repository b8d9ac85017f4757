"""Installs a checkpoint as a bundled model: writes yoloface/weights/NAME.pt and NAME.onnx."""

import argparse
import dataclasses

from yoloface.inference.export import export_sparse_graph
from yoloface.io.files import BUNDLED_MODELS, resolve_weights_path, write_atomically
from yoloface.models import load_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BUNDLED_MODELS)
    parser.add_argument("checkpoint", help="a .pt file; its training state is dropped")
    parser.add_argument("--conf-thres", type=float, help="the model's default score threshold")
    args = parser.parse_args()
    checkpoint = dataclasses.replace(load_checkpoint(args.checkpoint), training_state=None)
    if args.conf_thres is not None:
        checkpoint = dataclasses.replace(checkpoint, conf_thres=args.conf_thres)
    onnx_model = export_sparse_graph(checkpoint)
    checkpoint.save(resolve_weights_path(args.name))
    write_atomically(resolve_weights_path(args.name, ".onnx"), onnx_model)


if __name__ == "__main__":
    main()
