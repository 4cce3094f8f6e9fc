"""Autograd, the compiler, export, meta tensors and modules."""

import copy
import io
import pickle

import pytest
import torch
import torch.utils.checkpoint
from harness import samples
from harness.calls import RecordedOps, as_function_of, each, flatten, incoming_gradient
from harness.checks import assert_close, assert_results_close, assert_same_outputs, fast_variants
from harness.devices import deterministic_algorithms
from harness.table import OPERATORS, every_operator, for_operators, linear_operators, region_operators, smooth_sample

import roi_ops

pytestmark = pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")

GRADCHECK = {"atol": 1e-7, "rtol": 1e-6, "fast_mode": True, "check_batched_grad": True}


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    # A cached backward graph would outlive a rebuild of the extension.
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


@linear_operators
def test_gradcheck(operator, device):
    call = smooth_sample(operator, device)
    with deterministic_algorithms():
        assert torch.autograd.gradcheck(*as_function_of(call.requiring_grad(), call.differentiable_names), **GRADCHECK)


@linear_operators
def test_gradgradcheck_of_the_features(operator, device):
    call = smooth_sample(operator, device)
    with deterministic_algorithms():
        assert torch.autograd.gradgradcheck(*as_function_of(call.requiring_grad(), [call.features_name]), **GRADCHECK)


@linear_operators
def test_a_batch_of_incoming_gradients(operator, device):
    call = operator.sample().to(device).requiring_grad()
    output = call.forward()
    batch = torch.stack([incoming_gradient(output).roll(shift) for shift in range(3)])
    looped = [torch.autograd.grad(output, call.leaves, entry, retain_graph=True) for entry in batch]
    batched = torch.autograd.grad(output, call.leaves, batch, is_grads_batched=True)
    assert_results_close(batched, [torch.stack(entries) for entries in zip(*looped, strict=True)])


@linear_operators
def test_a_vectorized_jacobian(operator, device):
    call = operator.sample(images=1, channels=1, count=2).to(device)
    function, leaves = as_function_of(call, call.differentiable_names)

    def summarised(*tensors):
        return function(*tensors).flatten()[:12].cumsum(0)

    expected = torch.autograd.functional.jacobian(summarised, leaves)
    for strategy in ("reverse-mode", "forward-mode"):
        actual = torch.autograd.functional.jacobian(summarised, leaves, vectorize=True, strategy=strategy)
        assert_results_close(actual, expected, strategy)


@linear_operators
def test_any_one_tensor_may_require_the_gradient(operator, device):
    sample = operator.sample().to(device)
    for position, expected in enumerate(sample.expected()[1:]):
        call = sample.map(torch.clone)
        leaf = call.leaves[position].requires_grad_()
        output = call.forward()
        output.backward(incoming_gradient(output))
        assert_close(leaf.grad, expected)


@linear_operators
def test_output_may_be_changed_in_place(operator, device):
    call = operator.sample().to(device)
    results = call.results(function=lambda **arguments: call.function(**arguments).mul_(2))
    assert_results_close(results, [2 * result for result in call.expected()])


@every_operator
def test_inference_mode(operator, device):
    with torch.inference_mode():
        outputs = operator.sample().to(device).outputs()
    assert_results_close(outputs, flatten([operator.sample().expected_output()]))


@linear_operators
@pytest.mark.parametrize("reentrant", [False, True], ids=["hooks", "reentrant"])
def test_activation_checkpointing(operator, device, reentrant):
    call = operator.sample().to(device).requiring_grad()
    function, leaves = as_function_of(call, call.differentiable_names)
    output = torch.utils.checkpoint.checkpoint(function, *leaves, use_reentrant=reentrant)
    output.backward(incoming_gradient(output))
    assert_results_close([output, *(leaf.grad for leaf in leaves)], call.expected())


@for_operators(lambda operator: len(operator.sample().leaves) > len(operator.sample().features))
def test_the_gradient_of_boxes_or_offsets_refuses_to_be_differentiated(operator, device):
    call = operator.sample().to(device).requiring_grad()
    for leaf in call.leaves:
        (gradient,) = torch.autograd.grad(call.forward().sum(), call.leaves[-1], create_graph=True)
        with pytest.raises(RuntimeError, match=r"roi_ops::\w+ is not implemented"):
            torch.autograd.grad(gradient.sum(), leaf)


@for_operators(
    lambda operator: (operator.pools_boxes or "paste" in operator.id) and not operator.sample().differentiates_boxes
)
def test_boxes_get_no_gradient(operator, device):
    call = operator.sample().to(device).requiring_grad()
    call.boxes.requires_grad_()
    call.forward().sum().backward()
    assert call.boxes.grad is None


@for_operators(lambda operator: not operator.waits)
def test_meta_tensors_give_the_shapes_and_strides_of_real_ones(operator, device):
    def describe(call):
        return [(result.shape, result.stride(), result.dtype) for result in call.results(torch.ones_like)]

    for call, label in fast_variants(operator.sample(), device, [torch.float16]):
        assert describe(call.to("meta")) == describe(call), label


def module_of(operator, call):
    return operator.module(**call.options)


@every_operator
def test_module_and_its_copies_equal_the_function(operator, device):
    call = operator.sample().to(device)
    module = module_of(operator, call)
    assert module.state_dict().keys() == call.options.keys() & {"weight"}
    for candidate in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_same_outputs(candidate(*call.tensors.values()), call.forward())
        assert repr(candidate) == repr(module)


@for_operators(lambda operator: not operator.id.startswith("roi_score"))
def test_fx_records_a_module_as_one_call(operator):
    call = operator.sample()
    module = module_of(operator, call)
    traced = torch.fx.symbolic_trace(module)
    assert [node.target for node in traced.graph.nodes if node.op == "call_function"] == [getattr(roi_ops, call.name)]
    stored = pickle.dumps(traced)
    assert b"roi_ops._" not in stored
    assert_same_outputs(pickle.loads(stored)(*call.tensors.values()), call.forward())


@every_operator
def test_module_repr_names_its_options(operator):
    call = operator.sample()
    text = repr(module_of(operator, call))
    assert text.startswith(operator.module.__name__ + "(")
    assert [name for name in call.options if ("weight of shape" if name == "weight" else f"{name}=") not in text] == []


def opcheck_all(recorded, keep_requires_grad):
    """Check each recorded call of this library's ops, and count them."""

    def detached(argument):
        if not torch.is_tensor(argument):
            return argument
        return argument.detach().requires_grad_(keep_requires_grad and argument.requires_grad)

    calls = [call for call in recorded.calls if call[0].namespace == "roi_ops"]
    for op, args, kwargs in calls:
        torch.library.opcheck(op, [each(detached, argument) for argument in args], kwargs)
    return len(calls)


@pytest.mark.slow
@every_operator
def test_opcheck(operator, device):
    for call, _ in fast_variants(operator.sample(), device, [torch.float32]):
        with RecordedOps() as forward:
            output = call.requiring_grad().forward()
        with RecordedOps() as backward:
            if operator.is_linear:
                output.backward(incoming_gradient(output))
        assert opcheck_all(forward, keep_requires_grad=True) > 0
        # Backward runs without a graph, although the tensors saved for it require gradients.
        opcheck_all(backward, keep_requires_grad=False)


def growing_axes(operator):
    """For each tensor of the operator's sample, the axes that change with the length of the output."""
    short, long = (flatten(operator.sample_of_length(length).tensors.values()) for length in (2, 3))
    return [
        [axis for axis in range(a.dim()) if a.shape[axis] != b.shape[axis]] for a, b in zip(short, long, strict=True)
    ]


def assert_compiled_matches_reference(compiled, call):
    output = compiled(*call.tensors.values())
    gradients = torch.autograd.grad(output, call.leaves, incoming_gradient(output)) if call.leaves else []
    assert_results_close(flatten([output, gradients]), call.expected())


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@every_operator
def test_compiles_once_for_any_length(operator, device):
    first, *later = (operator.sample_of_length(length).to(device).requiring_grad() for length in (9, 6, 17))
    for tensor, axes in zip(flatten(first.tensors.values()), growing_axes(operator), strict=True):
        for axis in axes:
            torch._dynamo.mark_dynamic(tensor, axis)
    compiled = torch.compile(module_of(operator, first), fullgraph=True, backend="aot_eager")
    assert_compiled_matches_reference(compiled, first)
    with torch.compiler.set_stance("fail_on_recompile"):
        for call in later:
            assert_compiled_matches_reference(compiled, call)


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@every_operator
def test_compiles_with_every_size_dynamic(operator, device):
    for call, _ in fast_variants(operator.sample(), device, [torch.float32]):
        compiled = torch.compile(call.function, fullgraph=True, dynamic=True, backend="aot_eager")
        assert_results_close(call.results(function=compiled), call.expected())


@pytest.fixture
def sizes_from_data():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        yield


def assert_compiles_with_backward(call, function):
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_results_close(call.results(function=compiled), call.results(function=function))


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler", "sizes_from_data")
@region_operators
def test_compiles_with_images_that_a_mask_keeps(operator, device):
    sample = operator.sample(images=3)
    sample.boxes[:, 0] %= 2
    keep = torch.tensor([True, False, True], device=device)

    def function(**arguments):
        kept = each(lambda maps: maps[keep], arguments.pop(sample.features_name))
        return sample.function(kept, **arguments)

    for call, _ in fast_variants(sample, device, [torch.float32]):
        assert_compiles_with_backward(call, function)


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler", "sizes_from_data")
@for_operators(lambda operator: operator.refusals and {"boxes", "boxes1"} & operator.sample().tensors.keys())
def test_compiles_with_boxes_that_a_mask_keeps(operator, device):
    call = operator.sample().to(device)
    keep = torch.arange(9, device=device) % 3 > 0
    rows = [
        name for name in ("scores", "boxes", "boxes1", "offsets", "masks", "heatmaps", "groups") if name in call.tensors
    ]
    axis = 1 if call.name == "padded_nms" else 0

    def function(**arguments):
        kept = keep.nonzero()[:, 0]
        return call.function(**arguments | {name: arguments[name].index_select(axis, kept) for name in rows})

    assert_compiles_with_backward(call, function)


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler", "sizes_from_data")
def test_compiles_with_scores_whose_boxes_are_counted(device):
    call = samples.roi_score_reshape().to(device).replace(max_boxes=None)
    assert_compiles_with_backward(call, call.function)


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@region_operators
def test_compiles_with_a_list_of_boxes(operator, device):
    call = operator.sample().to(device)
    call.boxes[:4, 0], call.boxes[4:, 0] = 0, 1
    compiled = torch.compile(call.function, fullgraph=True, backend="aot_eager")
    as_list = call.replace(boxes=[call.boxes[:4, 1:].clone(), call.boxes[4:, 1:].clone()])
    assert_results_close(as_list.results(function=compiled), call.expected())


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize("waits", [False, True], ids=["capturable", "waiting"])
def test_inductor_compiles_all_operators_in_one_graph(device, mode, waits):
    operators = [operator for operator in OPERATORS if operator.waits == waits]
    modules = [module_of(operator, operator.sample().to(device)) for operator in operators]

    @torch.compile(fullgraph=True, mode=mode)
    def run_all(arguments):
        return [module(*tensors) for module, tensors in zip(modules, arguments, strict=True)]

    # On CUDA the steps warm up, record a graph, and replay it on other values.
    for step in range(3):
        calls = [
            operator.sample().map(lambda tensor, step=step: tensor.roll(step, 0)).to(device).requiring_grad()
            for operator in operators
        ]
        torch.compiler.cudagraph_mark_step_begin()
        outputs = run_all([list(call.tensors.values()) for call in calls])
        attached = [output for output in flatten(outputs) if output.requires_grad]
        if attached:
            torch.autograd.backward(attached, [incoming_gradient(output) for output in attached])
        for call, output in zip(calls, outputs, strict=True):
            assert_results_close(flatten([output, *(leaf.grad for leaf in call.leaves)]), call.expected(), call.name)


@pytest.mark.slow
@every_operator
def test_exported_program_is_saved_and_takes_any_length(operator, device):
    example, other = (operator.sample_of_length(length).to(device) for length in (9, 6))
    axes = iter(growing_axes(operator))
    shapes = example.map(lambda _: dict.fromkeys(next(axes), torch.export.Dim.DYNAMIC)).tensors
    program = torch.export.export(
        module_of(operator, example), tuple(example.tensors.values()), dynamic_shapes=tuple(shapes.values())
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    assert_results_close(flatten([loaded.module()(*other.tensors.values())]), flatten([other.expected_output()]))


class PoolsToTheSizeOf(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.function, self.options = call.function, call.options

    def forward(self, pattern, tensors):
        return self.function(**tensors, **self.options | {"output_size": pattern.shape})


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@for_operators(lambda operator: operator.pools_boxes and not operator.sample().name.startswith("ps_"))
def test_output_size_may_be_dynamic(operator, device):
    sizes = [size[-operator.box_form.axes :] for size in ((4, 3, 5), (2, 6, 2))]
    # At these sizes float32 rounds a sample off its pixel, where the slope of an offset jumps.
    calls = [operator.sample(output_size=size).to(device, torch.float64).requiring_grad() for size in sizes]
    first, second = calls
    patterns = [torch.empty(size) for size in sizes]
    module = PoolsToTheSizeOf(first)

    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    shapes = torch.export.ShapesCollection()
    varying = {patterns[0]: range(len(sizes[0]))}
    if first.name == "deform_roi_pool" and first.tensors["offsets"] is not None:
        varying[first.tensors["offsets"]] = range(2, 4)
    for tensor, axes in varying.items():
        torch._dynamo.mark_dynamic(tensor, list(axes))
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    for call, pattern, stance in zip(calls, patterns, ("default", "fail_on_recompile"), strict=True):
        with torch.compiler.set_stance(stance):
            output = compiled(pattern, call.tensors)
        gradients = torch.autograd.grad(output, call.leaves, incoming_gradient(output))
        assert_results_close([output, *gradients], call.expected())

    program = torch.export.export(module, (patterns[0], first.tensors), dynamic_shapes=shapes)
    assert_close(program.module()(patterns[1], second.tensors), second.expected_output())
