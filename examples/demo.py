"""Runs roi_ops on a photograph, saves a picture of what it did, and compares it with torchvision."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import comparison
import detections
import scenes
import torch
from backbone import CHANNELS, Backbone
from photo import PhotoError, load_photo
from sheet import save_sheet

import roi_ops


def _describe(device: str) -> str:
    build = roi_ops.build_info()
    if device == "cuda":
        where = f"{torch.cuda.get_device_name()} (CUDA {build['cuda']})"
    else:
        where = f"the CPU ({build['cpu_capability']}, {torch.get_num_threads()} threads)"
    return f"roi_ops {build['version']} with torch {torch.__version__} on {where}"


def _print_comparison(found: comparison.Comparison) -> None:
    size = comparison.OUTPUT_SIZE
    print(
        f"Pooling {comparison.BOXES} boxes of {CHANNELS} x {size} x {size} from the pyramid, forward plus backward:\n"
        f"  largest difference from torchvision: {found.result_difference:.1e} in the result, "
        f"{found.gradient_difference:.1e} in the gradient\n"
        f"  speed-up: {found.torchvision_seconds / found.our_seconds:.1f}x "
        f"({found.our_seconds * 1e3:.2f} ms against {found.torchvision_seconds * 1e3:.2f} ms)"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    has_cuda = torch.cuda.is_available() and bool(roi_ops.build_info()["cuda"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="your own picture (default: one that scikit-image ships)")
    parser.add_argument("--output", type=Path, default=Path("demo.png"), help="default: %(default)s")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_cuda else "cpu")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not has_cuda:
        parser.error("--device cuda needs a GPU and a CUDA build of roi_ops")
    try:
        photo = load_photo(options.image)[None].to(options.device).requires_grad_()
    except PhotoError as error:
        parser.error(str(error))

    print(_describe(options.device))
    torch.manual_seed(0)
    pyramid = Backbone().to(options.device)(photo)
    boxes = scenes.place_boxes(photo)
    strips = scenes.roi_align(photo, pyramid, boxes)
    with torch.no_grad():
        strips += [scenes.turned_and_curved(photo)]
        strips += detections.suppress_and_paste(photo, boxes)
        strips += [scenes.deformable(photo, boxes), scenes.score_pool(photo, boxes), scenes.windows(photo)]
    try:
        save_sheet(strips, options.output)
    except (OSError, ValueError) as error:
        parser.error(f"cannot write {options.output}: {error}")
    print(f"Saved {options.output}")
    _print_comparison(comparison.compare(pyramid, *photo.shape[-2:]))


if __name__ == "__main__":
    main()
