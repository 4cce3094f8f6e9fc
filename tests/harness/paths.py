"""Calls that between them reach each kernel of an operator that pools boxes."""

from .inputs import exact_values


def has_paths_of_its_own(operator):
    """The other rows of the table differ from one of these only in their geometry."""
    others = ("roi_align_max", "deform_groups", "roi_pool_avg")
    return operator.pools_boxes and bool(operator.refusals or operator.id in others)


def on_large_maps(operator, **arguments):
    """Few boxes, whose bins hold thousands of pixels."""
    call = operator.sample(images=1, count=3, output_size=2, **arguments)
    times = 24 if operator.box_form.axes == 2 else 6
    call.boxes[:, 1 : 5 if call.is_rotated else None] *= times
    return call.map_features(lambda maps: exact_values(*maps.shape[:2], *(times * side for side in maps.shape[2:])))


def calls_on_every_path(operator):
    """Each with a label."""
    for channels in (1, 2, 3, 4, 7, 8, 16, 20, 72, 130):
        call = operator.sample(channels=channels, count=10, output_size=4 if channels < 20 else 2)
        yield call, f"{channels} channels"
        yield call.with_rows_repeated(8), f"{channels} channels, many boxes"
    yield operator.sample(channels=64, count=1), "one box"
    yield operator.sample(channels=3, count=3, output_size=17), "many bins"
    for channels in (1, 3):
        yield on_large_maps(operator, channels=channels), f"a large map of {channels}"
    if operator.takes_sampling_ratio:
        adaptive = operator.sample().options["sampling_ratio"] > 0 and operator.sample().name != "deform_ps_roi_pool"
        other_grid = {"sampling_ratio": -1 if adaptive else 2}
        yield on_large_maps(operator, channels=3, **other_grid), "the other grid on a large map"
        for channels in (1, 3, 32):
            yield operator.sample(channels=channels, count=40, **other_grid), f"the other grid on {channels} channels"
        yield operator.sample(count=3, output_size=2, sampling_ratio=40), "many samples"
