"""What the RoI extractors of mmdet and mmrotate share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from roi_ops import _arguments as check
from roi_ops._module import OperatorModule
from roi_ops.compat import _boxes, _fallback, _maps, _rows, _swapped

# The original is Python around its layers, which make their own checks, so no value crashes it.
_REFUSALS = (*_fallback.SAFE_REFUSALS, ValueError)


def factor(value: Any) -> Any:
    """A tensor is not read, as that could wait for its device."""
    return value if isinstance(value, Tensor) else check.number(value, "roi_scale_factor")


class Extractor(OperatorModule, _fallback.Swappable, ABC):
    """Pools from all maps in one call, with the settings of its `roi_layers`, which it never calls."""

    _settings = ("out_channels", "featmap_strides", "finest_scale")
    _layer_kinds: ClassVar[tuple[type[_swapped.RegionModule], ...]]  # those that have a pyramid form
    _columns: ClassVar[int]
    fp16_enabled = False

    def __init__(
        self,
        roi_layer: Mapping[str, Any],
        out_channels: int,
        featmap_strides: Sequence[float],
        finest_scale: float = 56,
        init_cfg: Any = None,
    ) -> None:
        super().__init__()
        strides = check.number_list(featmap_strides, "featmap_strides")
        if not strides or not all(stride > 0 for stride in strides):
            raise ValueError(f"featmap_strides must hold a positive stride for each map, but is {featmap_strides}")
        if not check.number(finest_scale, "finest_scale") > 0:
            raise ValueError(f"finest_scale must be positive, but is {finest_scale}")
        self.roi_layers = self.build_roi_layers(roi_layer, strides)
        self.out_channels = check.positive(out_channels, "out_channels")
        self.featmap_strides = featmap_strides
        self.finest_scale = finest_scale
        self.init_cfg = init_cfg

    @property
    def num_inputs(self) -> int:
        return len(self.featmap_strides)

    def init_weights(self) -> None:
        """These layers have no weights."""

    def build_roi_layers(self, layer_cfg: Mapping[str, Any], featmap_strides: Sequence[float]) -> nn.ModuleList:
        """``layer_cfg`` holds the ``type`` of the layers, as a name or a class, and their keywords."""
        settings = dict(check.instance(layer_cfg, Mapping, "roi_layer"))
        wanted = settings.pop("type", None)
        kinds: dict[str, Any] = {kind.__name__: kind for kind in self._layer_kinds}
        kind = kinds.get(str(getattr(wanted, "__name__", wanted)))
        if kind is None:
            raise ValueError(f"the type of roi_layer must be one of {list(kinds)}, but is {wanted!r}")
        return nn.ModuleList(kind(spatial_scale=1 / stride, **settings) for stride in featmap_strides)

    def map_roi_levels(self, rois: Tensor, num_levels: int) -> Tensor:
        """The index of each box's map. Unlike the operators' rule, it ignores the strides."""
        return (_boxes.sizes(rois) / self.finest_scale + 1e-6).log2().floor().clamp(0, num_levels - 1).long()

    @abstractmethod
    def roi_rescale(self, rois: Tensor, scale_factor: Any) -> Tensor: ...

    @abstractmethod
    def _pyramid(self, layer: Any, maps: list[Tensor], rois: Tensor, scales: list[float], levels: Any) -> Tensor:
        """What `layer` does, on all maps."""

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: Any = None) -> Tensor:
        if not self._original:
            return self._pool(feats, rois, roi_scale_factor)
        if patch := self._layer_obstacle():
            return _fallback.call_patched(self, patch, feats, rois, roi_scale_factor, guard=_rows.guarded)
        first: Any = self.roi_layers[0]
        cause = first._obstacle(feats, rois)
        return _fallback.serve_swapped(
            self, self._pool, cause, feats, rois, roi_scale_factor, refusals=_REFUSALS, guard=_rows.guarded
        )

    def _pools_as(self, original: nn.Module) -> bool:
        """Whether `original` gives our results for small maps and for boxes of every level."""
        count = len(self.roi_layers)
        values = torch.arange(count * 2 * self.out_channels * 12 * 16, dtype=torch.float32, device="cpu").sin()
        feats = values.view(count, 2, self.out_channels, 12, 16).unbind()
        steps = values.new_tensor(range(-4, 4 * count + 8)).unsqueeze(1)
        sides = self.finest_scale * 2 ** ((steps + 0.5) / 4) * values.new_tensor([1.25, 0.8])
        places = [sides / 8, sides * 9 / 8] if self._columns == 5 else [sides / 2, sides, steps / 3]
        rois = torch.cat([steps % 2, *places], 1)
        for factor, original.training in ((None, False), (None, True), (1.3, False)):
            try:
                ours = self._pool(feats, rois, factor)
            except (TypeError, ValueError):  # such calls go to the original anyway
                return True
            try:
                torch.testing.assert_close(original.forward(feats, rois.clone(), factor), ours, rtol=1e-3, atol=1e-3)
            except Exception:  # edited code can fail in any way on made-up arguments
                return False
        return True

    def _layer_obstacle(self) -> str | None:
        """Programs do edit, replace and hook single layers, and then one call cannot stand for them all."""
        layers: list[Any] = list(self.roi_layers)
        if not layers or any(type(layer) not in self._layer_kinds for layer in layers):
            return f"roi_layers must be of type {' or '.join(kind.__name__ for kind in self._layer_kinds)}"
        if any(_swapped.is_customised(layer) for layer in layers):
            return "roi_layers must have no hook and no patch"
        if not _swapped.differ_only_in_scale(layers):
            return "roi_layers must differ only in spatial_scale"
        return None

    def _pool(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: Any) -> Tensor:
        if cause := self._layer_obstacle():
            raise ValueError(cause)
        layers: list[Any] = list(self.roi_layers)
        maps = _maps.alike(check.tensors(feats, "feats"), "feats")
        if not 0 < len(maps) <= len(layers):
            raise ValueError(f"feats must hold 1 to {len(layers)} maps, one for each stride, but holds {len(maps)}")
        if maps[0].dim() == 4 and maps[0].shape[1] != self.out_channels:
            raise ValueError(
                f"feats must have out_channels = {self.out_channels} channels, "
                f"but feats[0] has shape {check.shape_text(maps[0])}"
            )
        rois = _boxes.checked(rois, self._columns, "rois").detach()
        rois = rois.to(torch.promote_types(_boxes.widened(rois).dtype, maps[0].dtype))
        levels = None
        if len(maps) > 1:  # the originals also skip the factor for one map
            levels = self.map_roi_levels(rois, len(maps))
            if roi_scale_factor is not None:
                rois = self.roi_rescale(rois, roi_scale_factor).detach()
        scales = [_maps.scale(layer.spatial_scale) for layer in layers[: len(maps)]]
        pooled = self._pyramid(layers[0], maps, rois, scales, levels)
        # mmcv 1's mixed precision sets this flag, and then expects float16 even of float32 maps.
        return pooled.half() if self.fp16_enabled and pooled.dtype == torch.float32 else pooled
