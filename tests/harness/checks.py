import itertools
from functools import partial

import torch

from .calls import flatten
from .devices import thread_count, with_scratch_bytes
from .inputs import FAST_LAYOUTS, FLOAT_DTYPES

CPU_THREADS, BYTES_PER_CPU_THREAD = 2, 4 << 20


def summing_error(dtype):
    return 1e-13 if dtype == torch.float64 else 2e-6


def assert_close(actual, expected, label="result", sum_error=None, terms=None):
    """Allow the error of a sum in float32 (or float64), relative to the largest value, and one final rounding.

    `terms` holds the size of each sum's terms, which counts in place of its value where that is smaller.
    """
    if not actual.is_floating_point():
        return assert_identical(actual, expected, label)
    expected = torch.as_tensor(expected, dtype=torch.float64).detach().cpu()
    if sum_error is None:
        sum_error = summing_error(actual.dtype)
    sizes = expected.abs() if terms is None else expected.abs().maximum(terms)
    largest = sizes.nan_to_num(0, 0, 0).max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.detach().cpu().double(),
        expected,
        rtol=torch.finfo(actual.dtype).eps / 2,
        atol=sum_error * max(largest, 1),
        equal_nan=True,
        msg=lambda message: f"{label}: {message}",
    )


def rotation_error(call):
    """The `sum_error` of a call whose sample positions are rounded, as rotated ones are.

    A position is off by about one ulp of the map's longer side, and neighbouring pixels differ by up to 4.
    """
    features = call.features[0]
    eps = torch.finfo(torch.promote_types(features.dtype, torch.float32)).eps
    return summing_error(features.dtype) + 4 * eps * max(features.shape[2:])


def labelled_pairs(actual, expected, label):
    for position, pair in enumerate(zip(actual, expected, strict=True)):
        yield *pair, f"{label} {f'gradient {position - 1}' if position else 'output'}"


def assert_results_close(actual, expected, label="", sum_error=None):
    for arguments in labelled_pairs(actual, expected, label):
        assert_close(*arguments, sum_error)


def assert_identical(actual, expected, label="result"):
    torch.testing.assert_close(
        actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True, msg=lambda message: f"{label}: {message}"
    )


def assert_results_identical(actual, expected, label=""):
    for arguments in labelled_pairs(actual, expected, label):
        assert_identical(*arguments)


def assert_same_outputs(actual, expected):
    """Each is what an operator returns: a tensor, or several."""
    assert_results_identical(flatten([actual]), flatten([expected]))


def assert_matches_reference(call):
    assert_results_close(call.results(), call.expected())


def fast_variants(call, device, dtypes):
    for dtype, layout in itertools.product(dtypes, FAST_LAYOUTS):
        yield call.to(device, dtype).map_features(layout), f"{dtype} {layout.__name__}"


def assert_every_variant_matches_reference(call, device):
    """All float dtypes in both fast layouts, against one run of the reference."""
    expected = call.expected()
    for variant, label in fast_variants(call, device, FLOAT_DTYPES):
        assert_results_close(variant.results(), expected, label)


def assert_matches_among_empty_images(call, device, count):
    """On CUDA, so many images bring in the lists of boxes by tile and the separable backward kernel."""
    expected = call.with_fixed_boxes().expected()
    images, maps = len(call.features[0]), slice(1, 1 + len(call.features))
    padded = call.with_fixed_boxes().to(device).with_empty_images(count)
    for variant, label in fast_variants(padded, device, FLOAT_DTYPES):
        results = variant.results()
        assert not any(gradient[images:].any() for gradient in results[maps]), label
        results[maps] = [gradient[:images] for gradient in results[maps]]
        assert_results_close(results, expected, label)


def assert_matches_peer(sample, peer, device, dtype):
    """Both fast layouts, against the peer's function on the CPU with all its tensors in the same dtype."""
    sample = sample.to("cpu", dtype).with_fixed_boxes()
    expected = sample.replace(boxes=sample.boxes.to(dtype)).results(function=peer)
    for call, label in fast_variants(sample, device, [dtype]):
        assert_results_close(call.results(), expected, label)


def assert_is_a_share_of(huge, small, share, device, error=lambda call: None):
    """A huge box has the same samples on the map as a small one, so that only the divisor of its mean differs."""
    expected = small.with_fixed_boxes().expected()
    assert expected[0].any()
    for call, label in fast_variants(huge.with_fixed_boxes(), device, [torch.float32, torch.float64]):
        assert_results_close([result / share for result in call.results()], expected, label, error(call))


def scratch_bound(tensors, device):
    return (
        2 * sum(tensor.nbytes for tensor in tensors)
        + (32 << 20)
        + (device == "cpu") * CPU_THREADS * BYTES_PER_CPU_THREAD
    )


@thread_count(CPU_THREADS)
def assert_scratch_is_bounded(call, device, label, also_counted=()):
    with torch.inference_mode():
        output, scratch = with_scratch_bytes(call.forward, device)
    bound = scratch_bound([output, *flatten(call.tensors.values()), *also_counted], device)
    assert scratch < bound, f"{label} inference"
    if output.is_floating_point():
        call = call.requiring_grad()
        output, scratch = with_scratch_bytes(call.forward, device)
        assert scratch < bound, f"{label} forward"
        if call.options.get("mode") == "max":  # whose int32 argmax is an input of the backward pass
            bound += 2 * 4 * output.numel()
        backward = partial(torch.autograd.grad, output, call.leaves, torch.ones_like(output), retain_graph=True)
        assert with_scratch_bytes(backward, device)[1] < bound, f"{label} backward"
