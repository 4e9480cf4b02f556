"""Optional inputs and attrs are tried with and without a value, in every check."""

import numpy as np
import pytest

import opforge as of
from planted import declare, failures, only_failure, with_kernel

X, B = np.float32([[1, 2, 3], [4, -5, 6]]), np.float32([2, 3, 5])
sources = pytest.mark.parametrize(
    "samples", [None, [(X, B)], [(X,)], (X, None)], ids=["made up", "with", "without", "None"]
)


def scale(x, w):
    return x * 2 if w is None else x * w


def scale_gradient(ctx, dy):
    x, w = ctx.inputs
    return (
        (dy * 2, None) if w is None else (dy * w, of.ops.sum(dy * x, list(range(len(x.shape) - 1))))
    )


def scaled(kernel=scale):
    op = declare(
        "x: T[..., d]", "w: T[d]?", types="float, double", outputs=["y: T[..., d]"]
    ).batched()
    op.kernel(kernel)
    return op


def omissions_of(op, **options):
    """What each call of the kernel leaves out, and the report."""
    seen, names = set(), [arg.name for arg in op.op_def.inputs]

    @op.kernel
    def record(*inputs, **attrs):
        given = dict(zip(names, inputs, strict=True)) | attrs
        seen.add("".join(sorted(name for name, value in given.items() if value is None)))
        return inputs[0]

    return seen, of.check_op(op, **options)


def plain(*inputs, attrs=()):
    return declare("x: T[...]", *inputs, attrs=attrs).not_differentiable()


@sources
def test_a_sound_op_passes_with_no_notes(samples):
    op = scaled()
    op.gradient(scale_gradient)
    op.decomposition(scale)
    assert of.check_op(op, samples=samples, reference=scale).notes == ()
    assert of.check_op(op, samples=samples).notes == ()


@pytest.mark.parametrize("samples", [None, [(X, B)]])
def test_a_kernel_that_crashes_on_none(samples):
    failure = only_failure(scaled(lambda x, w: x * w.clip(0)), "crash", samples=samples)
    assert "w=None" in failure.reproduction
    assert "Left out: w" in failure.message


@sources
@pytest.mark.parametrize("when_absent", [False, True])
class TestFaultsOnOneSide:
    def test_gradient(self, samples, when_absent):
        op = scaled()
        op.gradient(
            lambda ctx, dy: scale_gradient(
                ctx, -dy if (ctx.inputs[1] is None) == when_absent else dy
            )
        )
        failure = only_failure(op, "gradient", samples=samples)
        assert ("w=None" in failure.reproduction) == when_absent

    def test_gradient_kernel(self, samples, when_absent):
        op = scaled()

        @op.gradient_kernel
        def gradient(ctx, dy):
            x, w = ctx.inputs
            dy = -dy if (w is None) == when_absent else dy
            return scale(dy, w), (dy * x).sum(tuple(range(x.ndim - 1)))

        failure = only_failure(op, "gradient", samples=samples)
        assert ("w=None" in failure.reproduction) == when_absent

    def test_decomposition(self, samples, when_absent):
        op = scaled()
        op.gradient(scale_gradient)
        op.decomposition(lambda x, w: x if (w is None) == when_absent else scale(x, w))
        only_failure(op, "decomposition", samples=samples)

    @pytest.mark.parametrize(
        ("check", "fault"),
        [
            ("batched", lambda x: x + x.sum()),
            ("layout", lambda x: x.ravel("K").reshape(x.shape)),
            ("determinism", np.empty_like),
            ("dtypes", lambda x: x * x.itemsize),
        ],
    )
    def test_kernel(self, samples, when_absent, check, fault):
        op = scaled(lambda x, w: fault(x) if (w is None) == when_absent else x)
        assert check in failures(op, samples=samples)


@pytest.mark.parametrize("samples", [None, [(X, {"k": 3})], [X]])
@pytest.mark.parametrize("wrong", [lambda k: k or 2, lambda k: 1])
def test_a_gradient_that_is_wrong_on_one_side_of_an_attr(samples, wrong):
    op = with_kernel(lambda x, k: x * (k or 1), attrs=["k: int = None"])
    op.gradient(lambda ctx, dy, k: dy * wrong(k))
    only_failure(op, "gradient", samples=samples)


def test_zero_is_not_none():
    op = with_kernel(lambda x, k: x if k is None else x * k, attrs=["k: int = None"])
    op.gradient(lambda ctx, dy, k: dy * k if k else dy)
    assert "k=0" in only_failure(op, "gradient").reproduction


@pytest.mark.parametrize("samples", [None, [X]])
@pytest.mark.parametrize(
    "kind",
    [
        *("int", "float", "bool", "string", "type", "shape", "tensor", "func", "{'p', 'q'}"),
        *("list(int)", "list(float > 0)", "list(type)", "list({'p', 'q'})", "{float, int32}"),
    ],
)
def test_an_optional_attr_of_any_kind(kind, samples):
    seen, report = omissions_of(plain(attrs=[f"a: {kind} = None"]), samples=samples)
    assert (seen, report.notes) == ({"", "a"}, ())


@pytest.mark.parametrize("samples", [None, [X], [(X, X, X, 1)]])
def test_every_combination_of_a_few(samples):
    seen, report = omissions_of(plain("a: T?", "b: T?", attrs=["c: int = None"]), samples=samples)
    assert (seen, report.notes) == ({"", "a", "b", "c", "ab", "ac", "bc", "abc"}, ())


@pytest.mark.parametrize("samples", [None, [X]])
def test_arguments_that_come_together_are_found_among_many(samples):
    op = plain(attrs=[f"{name}: float = None" for name in "abcdef"])
    op.check(lambda *, a, b, c, d: (a is None) == (b is None) and (c is None or d is None))
    seen, report = omissions_of(op, samples=samples)
    assert all({name in omitted for omitted in seen} == {False, True} for name in "abcdef")
    assert "of the 64 ways" in report.notes[0]


@pytest.mark.parametrize("samples", [None, [(X, X)]])
def test_a_check_may_rule_a_combination_out(samples):
    op = plain("a: T?", "b: T?").check(lambda x, a, b: a is None or b is None)
    seen, report = omissions_of(op, samples=samples)
    assert seen == {"a", "b", "ab"}
    assert report.notes == (
        "only 3 of the 4 ways to give or leave out a, b were tried. No case gave them all",
    )


def test_what_is_never_given_or_never_left_out_is_noted():
    op = plain("a: T?", "b: T?").check(lambda x, a, b: a is None and b is not None)
    assert omissions_of(op)[1].notes == ("no case had a value for a", "no case left out b")


def test_an_input_that_only_one_mode_takes():
    op = plain("a: T?", attrs=["mode: {'p', 'q', 'r'} = 'p'"])
    op.check(lambda x, a, *, mode: (a is not None) == (mode == "r"))
    seen, report = omissions_of(op)
    assert (seen, report.notes) == ({"", "a"}, ())


@pytest.mark.parametrize("samples", [None, [(X, B, 1)]])
@pytest.mark.parametrize(
    "rule", [lambda x, w: w.rank == 1, lambda x, w: len(w) == 1, lambda *, k: k < 9]
)
def test_a_check_that_trips_on_none(rule, samples):
    op = plain("w: T[d]?", attrs=["k: int = None"]).check(rule)
    op.kernel(lambda x, w: x)
    assert "NoneType" in only_failure(op, "crash", samples=samples).message


@pytest.mark.parametrize("samples", [None, [X], [(X, [X, X])]])
def test_attrs_that_only_an_absent_input_decides_are_unset(samples):
    op = plain("a: N * U?", attrs=["N: int >= 0", "U: {float, double}"])
    seen, report = omissions_of(op, samples=samples)
    assert (seen, report.notes) == ({"", "NUa"}, ())


@pytest.mark.parametrize("length", ["int", "int >= 0 = 0"])
def test_a_gap_before_another_input(length):
    inputs = "a: N * T[n]?", "b: Ref(T[n])?", "x: T[n]"
    op = with_kernel(
        lambda a, b, x: x + (7 if a is None else len(a)),
        *inputs,
        attrs=[f"N: {length}"],
        outputs=["y: T[n]"],
    )
    assert of.check_op(op).ok


def test_kernels_that_are_chosen_by_none():
    op = plain(attrs=["out: {float, double} = None", "mode: {'p', 'q'} = None"])
    op.kernel(lambda x: x, out=[None], mode=[None, "p", "q"])
    op.kernel(lambda x: x, out=["float", "double"])
    assert of.check_op(op).notes == ()


def test_an_absent_input_is_not_exchanged():
    inputs = "a: T[n]", "b: T[n]?", "c: T[n]"
    op = declare(*inputs, outputs=["y: T[n]"]).commutative()
    op.kernel(lambda a, b, c: (a if b is None else a + b) - c)
    assert of.check_op(op).ok


def test_a_kernel_may_refuse_what_was_added_to_a_sample():
    def kernel(x, index):
        return x if index is None else x[index]

    op = declare("x: T[n]", "index: int32[n]?", outputs=["y: T[n]"]).not_differentiable()
    op.kernel(kernel)
    (note,) = of.check_op(op, samples=[([1.0],)]).notes
    assert note.startswith("a made-up index was not checked, since kernel")
    assert of.check_op(op, samples=[([1.0],), ([1.0], [0])]).notes == ()


def test_a_large_sample_is_changed_again_by_its_reproduction():
    op = scaled(lambda x, w: x * w).sample(np.ones((100, 3), np.float32), B)
    assert only_failure(op, "crash").reproduction.endswith(".samples[0]])")
