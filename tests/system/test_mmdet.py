"""The real mmcv-lite, mmengine, mmdet and mmrotate run on roi_ops, once integrations/mmcv is installed beside them."""

import json
import math
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
import torch
from harness.inputs import seeded
from PIL import Image, ImageDraw

import roi_ops

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# Configs for each set of operators, with those of ours that each must reach. On the CPU, mmdet has a focal loss and an
# attention of its own.
CONFIGS = {
    "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py": "box_iou nms paste_masks roi_align roi_align_backward",
    "faster_rcnn/faster-rcnn_r50_fpn_soft-nms_1x_coco.py": "box_iou nms roi_align roi_align_backward soft_nms",
    "dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco.py": "box_iou deform_roi_pool",
    "guided_anchoring/ga-retinanet_r50_fpn_1x_coco.py": "box_iou nms",
}
ROTATED_CONFIGS = {
    "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py": "box_iou multiscale_roi_align_rotated",
    "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py": "box_iou box_iou_backward nms",
}
SMALL_BACKBONE = ["model.backbone.depth=18", "model.neck.in_channels=[64,128,256,512]", "model.backbone.init_cfg=None"]


class Environment:
    """A virtual environment that also sees this one's packages."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.folder, self.site = folder, next(folder.glob("lib/python*/site-packages"))
        (self.site / "outer.pth").write_text(f"{sysconfig.get_path('purelib')}\n{Path(roi_ops.__file__).parents[1]}\n")
        self.source = shutil.copytree(ROOT / "integrations/mmcv", folder / "source")  # pip builds in place

    def python(self, *arguments, succeeds=True):
        done = subprocess.run([self.folder / "bin/python", *arguments], cwd=self.folder, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("mmdet"))
    assert "roi_ops" not in re.findall(
        r"Collecting (\S+)", environment.python("-m", "pip", "install", "./source", "mmdet")
    )
    return environment


@pytest.fixture(scope="module")
def rotated_environment(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("mmrotate"))
    environment.python("-m", "pip", "install", "./source[mmrotate]")
    return environment


@pytest.mark.parametrize("first", ["mmcv.ops", "mmcv._ext", "mmcv.ops.nms", "mmdet.models"])
def test_every_way_to_an_operator(environment, first):
    environment.python(
        "-c",
        f"import {first}, sys, mmcv.ops as ops; from roi_ops.compat import mmcv as ours\n"
        "file = sys.modules['mmcv.ops.roi_align']\n"
        "assert ops.roi_align is file.roi_align is file.RoIAlignFunction.apply is ours.roi_align\n"
        "assert ops.batched_nms is ours.batched_nms and ops.RoIAlign.__module__ == file.__name__\n"
        "assert sys.modules['mmcv.ops.saconv'].deform_conv2d.__module__.startswith('roi_ops')",
    )


def test_an_operator_that_is_missing_says_so(environment):
    call = "import torch, mmcv.ops; mmcv.ops.nms_match(torch.ones(2, 5), 0.5)"
    assert re.search("NotImplementedError: .* nms_match.*pip install", environment.python("-c", call, succeeds=False))


def test_nothing_is_imported_before_it_is_needed(environment):
    environment.python("-c", "import sys; assert not {'torch', 'mmcv', 'roi_ops'} & set(sys.modules)")
    environment.python("-c", "import sys, roi_ops.compat.mmcv; assert 'mmcv' not in sys.modules")


def test_compiled_mmcv_wins(environment):
    compiled = environment.site / f"mmcv/_ext{EXTENSION_SUFFIXES[0]}"
    compiled.touch()
    try:
        assert compiled.name in environment.python("-c", "import importlib.util as u; print(u.find_spec('mmcv._ext'))")
    finally:
        compiled.unlink()


def test_the_attention_takes_what_the_compiled_one_does(environment):
    environment.python(
        "-c",
        "import torch, mmcv.ops.multi_scale_deform_attn as file\n"
        "value, shapes = torch.rand(2, 10, 3, 4), torch.tensor([[2, 3], [2, 2]])\n"
        "rest = torch.rand(2, 5, 3, 2, 4, 2), torch.rand(2, 5, 3, 2, 4)\n"
        "found = file.MultiScaleDeformableAttnFunction.apply(value, shapes, torch.tensor([0, 6]), *rest, 64)\n"
        "assert found.equal(file.multi_scale_deformable_attn_pytorch(value, shapes, *rest))",
    )


def check_configs(environment, library, device, configs):
    output = environment.python(Path(__file__).with_name("mmdet_steps.py"), library, device, *configs)
    assert [name for name, operators in configs.items() if f"{name} ran {operators}" not in output] == [], output
    assert "runs in place of roi_ops" not in output


def test_stock_configs_train_and_infer(environment, device):
    check_configs(environment, "mmdet", device, CONFIGS)


def test_stock_configs_of_mmrotate_train_and_infer(rotated_environment, device):
    check_configs(rotated_environment, "mmrotate", device, ROTATED_CONFIGS)


def test_what_accelerate_leaves_to_mmdet(environment):
    environment.python(Path(__file__).with_name("mmdet_edge_cases.py"))


def write_dataset(folder):
    """Bright squares on a dark ground, in COCO's format."""
    images, annotations = [], []
    for number, (x, y) in enumerate(torch.randint(0, 56, (8, 2), generator=seeded(0)).tolist()):
        picture = Image.new("RGB", (96, 96))
        picture.paste("white", (x, y, x + 40, y + 40))
        picture.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "height": 96, "width": 96})
        shape = {"bbox": [x, y, 40, 40], "segmentation": [[x, y, x + 40, y, x + 40, y + 40, x, y + 40]], "area": 1600}
        annotations.append({"id": number + 1, "image_id": number, "category_id": 1, "iscrowd": 0, **shape})
    categories = [{"id": 1, "name": "person"}]
    (folder / "all.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )


def trained_and_tested(environment, library, config, folder, epochs, options):
    """Runs the library's own two scripts, checks that the loss falls, and returns the log of the second."""
    stock = environment.site / library / ".mim"
    options = [
        *SMALL_BACKBONE,
        *(f"train_cfg.max_epochs={epochs}", "train_cfg.val_interval=99", "param_scheduler=None", "randomness.seed=0"),
        *(
            "default_hooks.logger.interval=2",
            f"default_hooks.checkpoint.interval={epochs}",
            "log_processor.window_size=2",
        ),
        *(f"{part}_dataloader.num_workers=1" for part in ("train", "val", "test")),
        *options,
    ]
    common = ["--work-dir", folder, "--cfg-options", *options]
    command = [stock / "tools/train.py", stock / "configs" / config]
    if torch.cuda.is_available():  # mmengine's distributed wrapper needs a GPU
        command = ["-m", "torch.distributed.run", "--standalone", *command, "--launcher", "pytorch"]
    log = environment.python(*command, *common)
    losses = [float(value) for value in re.findall(r" loss: ([\d.]+)", log)]
    assert losses[-1] < 0.7 * losses[0]
    return environment.python(
        stock / "tools/test.py", stock / "configs" / config, folder / f"epoch_{epochs}.pth", *common
    )


def test_mask_rcnn_learns_through_the_stock_tools(environment, tmp_path):
    write_dataset(tmp_path)
    options = [
        *("model.train_cfg.rcnn.sampler.num=16", "model.test_cfg.rpn.max_per_img=20"),
        *("model.test_cfg.rcnn.max_per_img=2", "optim_wrapper.optimizer.lr=0.005"),
        "env_cfg.mp_cfg.mp_start_method=spawn",
    ]
    for part, resize in (("train", 2), ("val", 1), ("test", 1)):
        dataset = f"{part}_dataloader.dataset"
        options += [f"{dataset}.data_root={tmp_path}", f"{dataset}.ann_file=all.json", f"{dataset}.data_prefix.img=."]
        options += [f"{dataset}.pipeline.{resize}.scale=(96,96)"]
        if part != "train":
            options += [f"{part}_evaluator.ann_file={tmp_path}/all.json"]
    log = trained_and_tested(environment, "mmdet", "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", tmp_path, 6, options)
    assert float(re.search(r"coco/segm_mAP_50: ([\d.]+)", log)[1]) > 0
    environment.python(
        "-c",
        "import glob; from mmdet import apis\n"
        f"model = apis.init_detector(*glob.glob('{tmp_path}/*.py'), '{tmp_path}/epoch_6.pth', device='cpu')\n"
        f"assert apis.inference_detector(model, '{tmp_path}/0.png').pred_instances.masks.any()",
    )


def write_rotated_dataset(folder):
    """Bright bars on a dark ground, in DOTA's format."""
    for number, (x, y, turn) in enumerate(torch.rand(8, 3, generator=seeded(0)).tolist()):
        direction = complex(math.cos(3 * turn), math.sin(3 * turn))
        centre = complex(36 + 24 * x, 36 + 24 * y)
        corners = [centre + direction * corner for corner in (-28 - 14j, 28 - 14j, 28 + 14j, -28 + 14j)]
        coordinates = [part for corner in corners for part in (corner.real, corner.imag)]
        picture = Image.new("RGB", (96, 96))
        ImageDraw.Draw(picture).polygon(coordinates, "white")
        picture.save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(" ".join(map(str, coordinates)) + " plane 0")


def test_an_oriented_detector_learns_by_a_rotated_iou_loss(rotated_environment, tmp_path):
    write_rotated_dataset(tmp_path)
    options = ["model.bbox_head.stacked_convs=1", "model.test_cfg.max_per_img=5", "optim_wrapper.optimizer.lr=0.005"]
    for part, resize in (("train", 3), ("val", 1), ("test", 1)):
        dataset = f"{part}_dataloader.dataset"
        options += [f"{dataset}.data_root={tmp_path}", f"{dataset}.ann_file=.", f"{dataset}.data_prefix.img_path=."]
        options += [f"{dataset}.pipeline.{resize}.scale=(96,96)"]
    config = "rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py"
    log = trained_and_tested(rotated_environment, "mmrotate", config, tmp_path, 24, options)
    assert float(re.search(r"dota/mAP: ([\d.]+)", log)[1]) > 0.3


def test_uninstalling_undoes_everything(environment):
    environment.python("-m", "pip", "uninstall", "--yes", "roi_ops_mmcv")
    try:
        assert "No module named 'mmcv._ext'" in environment.python("-c", "import mmcv.ops", succeeds=False)
    finally:
        environment.python("-m", "pip", "install", "./source")
