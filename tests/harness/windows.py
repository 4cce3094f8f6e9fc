"""The geometries and parameters that the tests of windows share."""

import pytest
import torch

from harness.inputs import seeded


def window(size, kernel_size, **others):
    return {"size": size, "kernel_size": kernel_size, **others}


PLANES = {
    "3x3": window((9, 11), 3, padding=1),
    "3x3_on_a_large_plane": window((130, 150), 3, padding=1, images=1, channels=2),
    "3x3_on_many_tiny_planes": window((3, 4), 3, padding=1, images=5, channels=130),
    "many_planes_with_long_rows": window((5, 37), (2, 5), padding=(1, 3), dilation=(2, 1), images=2, channels=9),
    "many_planes_with_a_stride": window((6, 35), (3, 4), padding=2, stride=(2, 3), images=2, channels=9),
    "3x3_on_70_channels": window((9, 11), 3, channels=70),
    "7x7_stride_2": window((37, 45), 7, padding=3, stride=2, channels=3),
    "long_rows": window((2, 5000), (2, 3), images=1, channels=2),
    "long_columns": window((3000, 2), (3, 2), images=1, channels=2),
    "patches": window((32, 48), 16, stride=16, channels=3),
    "small_patches": window((8, 12), 2, stride=2, channels=17),
    "patches_with_a_remainder": window((11, 14), 4, stride=4),
    "padded_patches": window((10, 14), 4, stride=4, padding=1),
    "stride_larger_than_the_kernel": window((17, 19), 2, stride=(3, 5)),
    "stride_larger_than_the_input": window((5, 6), 2, stride=100),
    "dilation": window((13, 15), 3, dilation=(2, 3), padding=2),
    "dilation_and_stride_with_a_common_factor": window((17, 19), 3, dilation=(2, 6), stride=(2, 4), padding=1),
    "dilation_and_stride_without_one": window((17, 19), 3, dilation=(3, 2), stride=(2, 3)),
    "dilation_beyond_the_stride": window((40, 47), (3, 4), dilation=(13, 10), stride=(3, 4), padding=(7, 2)),
    "a_sequence_as_one_column": window((50, 1), (9, 1), padding=(4, 0)),
    "overlapping_tiles": window((29, 47), (9, 11), stride=(5, 3)),
    "windows_wholly_in_the_padding": window((3, 4), 2, padding=5),
    "8x8_on_one_plane": window((31, 37), 8, padding=4, images=1, channels=1),
    "12x12_stride_2": window((67, 301), 12, stride=2, padding=(0, 5), images=1, channels=3),
    "one_pixel": window((1, 1), 3, padding=1),
    "one_tap": window((5, 7), 1),
    "one_window": window((9, 11), (9, 11)),
    "large_kernel": window((70, 72), (67, 65), images=1, channels=2),
}

OTHERS = {
    "line": window((29,), (4,), padding=2, stride=3, dilation=2),
    "long_line": window((40000,), (5,), padding=2, images=1, channels=2),
    "frames": window((2000,), (400,), stride=160, channels=1),
    "volume": window((5, 6, 7), (2, 3, 2), padding=(0, 1, 2), stride=(1, 2, 3), dilation=(2, 1, 2)),
    "3x3x3": window((12, 20, 23), 3, padding=1, images=1, channels=2),
    "many_volumes": window((4, 3, 12), 3, padding=(2, 1, 1), stride=(2, 1, 1), images=2, channels=9),
    "cubes_of_33_channels": window((4, 4, 6), 2, stride=2, channels=33),
    "cubes": window((8, 8, 12), 4, stride=4),
    "same_line": window((9,), (4,), padding="same"),
    "same_plane": window((7, 9), (2, 3), padding="same", dilation=(3, 2)),
    "same_with_strides": window((8, 11), (4, 2), padding="same", stride=(3, 4)),
    "same_volume": window((4, 5, 6), (2, 3, 4), padding="same"),
    "uneven_padding": window((9, 11), (3, 4), padding=((2, 0), (1, 5)), stride=(1, 2)),
    "uneven_line": window((9,), (4,), padding=((0, 3),)),
    "uneven_volume": window((4, 5, 6), (2, 3, 2), padding=(1, (0, 2), (3, 1))),
}

GEOMETRIES = PLANES | OTHERS

both_forms = pytest.mark.parametrize("name", ["sliding_window", "unfold"])


def weights(*shape):
    return torch.randint(1, 9, shape, generator=seeded(4)) / 8
