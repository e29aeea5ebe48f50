"""The fused, the blocked and the plain path are one attention."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from catalogue import COUNTED_POSITIONS, each_pe_with, lively, model_of, options
from hypothesis import given, settings
from hypothesis import strategies as some
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from permlab import SettingError, Spec, nn
from permlab.nn import attention as attention_module
from permlab.nn import context

NEVER = 10**9
SPEC = Spec(outputs=3, max_length=40, vocab_size=20, per_element=True)
FUSING = ["none", "sinusoidal", "learned", "rope", "xpos", "pope", "convolution"]


@contextmanager
def path(fused=False, block=None):
    """Short rows take the paths of long ones."""
    sizes = {"SHORTEST_FUSED": 1 if fused else NEVER, "SHORTEST_IN_BLOCKS": 1 if block else NEVER}
    with (
        mock.patch.multiple(attention_module, **sizes, SCORES_IN_A_BLOCK=1, FEWEST_QUERIES=block or 1),
        mock.patch.object(context, "_FEW_PAIRS", 0 if fused or block else NEVER),
    ):
        yield


def outputs_and_gradients(model, inputs, valid):
    outputs = model(inputs, valid)
    mixture = torch.linspace(-1, 2, outputs.numel()).view_as(outputs)
    gradients = torch.autograd.grad((outputs * mixture).sum(), list(model.parameters()), materialize_grads=True)
    with torch.no_grad():  # a trained bias is fused only here
        return outputs, model(inputs, valid), *gradients


def check_paths_agree(model, inputs, valid, block):
    for precision, is_fused, tolerance in ((torch.float64, False, 1e-9), (torch.float32, True, 1e-3)):
        with path():
            expected = outputs_and_gradients(model.to(precision), inputs, valid)
        for size in (block, None) if is_fused else (block,):
            with path(is_fused, size):
                assert_close(outputs_and_gradients(model, inputs, valid), expected, atol=tolerance, rtol=tolerance)


def earlier_only(query, key):
    """The first query has no key."""
    return key < query


@pytest.mark.parametrize(("pe", "mask"), each_pe_with([*options("mask"), "earlier_only"]))
@settings(max_examples=4)
@given(
    seed=some.integers(0, 999),
    length=some.integers(3, 20),
    block=some.integers(2, 7),
    scalable=some.booleans(),
    pool=some.sampled_from([None, "cls"]),
    positions=some.sampled_from(COUNTED_POSITIONS),
)
def test_outputs_and_gradients_agree(pe, mask, seed, length, block, pool, positions, scalable):
    spec, parts = (Spec(outputs=3, max_length=40, vocab_size=20), {"pool": pool}) if pool else (SPEC, {})
    parts["scalable_softmax"] = scalable
    positions = "index" if pe == "time2vec" else positions  # its linear column would dwarf the others in float32
    packaged = "none" if mask == "earlier_only" else mask
    model = lively(model_of(spec, seed, pe=pe, mask=packaged, positions=positions, width=8, heads=2, **parts))
    if mask == "earlier_only":
        model.model.encoder.mask = earlier_only
    inputs, valid = torch.randint(20, (3, length)), torch.rand(3, length) < torch.tensor([[1], [0.6], [0]])
    check_paths_agree(model, inputs, valid | (seed % 2 == 1), block)


@pytest.mark.parametrize("mask", ["none", "causal", "causal_near"])
@pytest.mark.parametrize("pe", ["rope", "alibi", "kerple", "time2vec"])
def test_paths_agree_on_times(pe, mask):
    spec = Spec(outputs=3, max_length=12, vocab_size=20, coordinates="time")
    model = lively(model_of(spec, pe=pe, mask=mask, positions="time", width=8, heads=2))
    inputs = torch.stack([torch.randint(20, (3, 12)), torch.rand(3, 12, dtype=torch.float64).cumsum(1)], -1)
    check_paths_agree(model, inputs, torch.rand(3, 12) < torch.tensor([[1], [0.6], [0]]), 4)


@pytest.mark.parametrize("parts", [{"model": "set_transformer"}, {"model": "set_transformer", "inducing_points": 9}])
def test_set_models_agree(parts):
    model = lively(model_of(Spec(outputs=3, max_length=12, vocab_size=20), **parts))
    check_paths_agree(model, torch.randint(20, (3, 12)), torch.rand(3, 12) < torch.tensor([[1], [0.6], [0]]), 4)


class Largest(TorchFunctionMode):
    """The most values in any tensor that is made, and the kernel's calls."""

    def __init__(self):
        super().__init__()
        self.values, self.kernel = 0, []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.values = max(self.values, result.untyped_storage().nbytes() // result.element_size())
        if func is torch.nn.functional.scaled_dot_product_attention:
            self.kernel.append((args[3], kwargs["is_causal"]))
        return result


def watched(model, length, valid=None):
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with Largest() as seen, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(torch.randint(20, (1, length)), valid)
    return seen, sum(kept.values())


def long_model(**parts):
    return model_of(Spec(outputs=3, max_length=600, vocab_size=20), width=8, heads=2, layers=1, **parts)


@pytest.mark.parametrize("mask", ["none", "causal"])
@pytest.mark.parametrize("pe", FUSING)
def test_the_kernel_gets_no_mask(pe, mask):
    seen, _ = watched(long_model(pe=pe, mask=mask), 600)
    assert seen.kernel == [(None, mask == "causal")] and seen.values < 600**2 / 4


@pytest.mark.parametrize("pe", [pe for pe in options("pe") if pe != "path"])  # which takes whole rows
@pytest.mark.parametrize("parts", [{"mask": "window"}, {"mask": "causal", "pool": "cls"}, {}], ids=str)
def test_what_is_made_and_kept_grows_with_the_length(monkeypatch, pe, parts):
    monkeypatch.setattr(attention_module, "SCORES_IN_A_BLOCK", 1)
    model = long_model(pe=pe, **parts)
    (short, kept_of_short), (long, kept) = (watched(model, size, torch.arange(size)[None] > 0) for size in (290, 580))
    assert long.values < 2.2 * short.values and kept < 2.2 * kept_of_short


class Turns(nn.PositionalEncoding):
    def encode_qk(self, query, key, context):
        return query * context.positions[:, None, :, None].cos(), key


class Relative(nn.PositionalEncoding):
    def encode_bias(self, like, context):
        return (context.offsets / context.offsets.max())[:, None].tril()


class Near(nn.PositionalEncoding):
    takes_blocks = True

    def encode_bias(self, like, context):
        return -0.1 * context.offsets.abs()[:, None]


class WholeRows(nn.T5Bias):
    def encode_scores(self, scores, query, context):
        return super().encode_scores(scores, query, context) + torch.eye(query.shape[2]) * context.allowed


class Scaled(nn.Alibi):
    def distances(self, offsets):
        return offsets.abs() / offsets.max()


class Lower(nn.PositionalEncoding):
    def encode_weights(self, scores, context):
        return super().encode_weights(scores, context).tril()


class Both(nn.Alibi, Lower):
    pass


class WithPrefix:
    func = staticmethod(nn.causal_mask)

    def __call__(self, query, key):
        return self.func(query, key) | (key < 4)


def last_sees_all(query, key):
    return (key <= query - 5) | (query == query.max())


@pytest.mark.parametrize(
    ("parts", "calls"),
    [
        ({"pe": Turns()}, 1),
        ({"pe": Relative()}, 1),
        ({"pe": Near()}, 4),
        ({"pe": WholeRows(4)}, 0),
        ({"pe": Scaled()}, 1),
        ({"pe": Both()}, 0),
        ({"mask": last_sees_all}, 4),
        ({"mask": WithPrefix()}, 4),
    ],
)
def test_a_plugin_gets_the_path_that_is_right_for_it(parts, calls):
    model, inputs = nn.Predictor(nn.Transformer(SPEC, layers=1, **parts), SPEC), torch.randint(20, (1, 40))
    check_paths_agree(model, inputs, inputs >= 0, 10)
    with path(True, 10), Largest() as seen:
        model(inputs)
    assert len(seen.kernel) == calls


def test_attention_by_itself_takes_blocks():
    attention, pe, hidden = nn.Attention(8, 2), nn.ForgettingGate(8, 2, 1), torch.randn(2, 12, 8)
    given = nn.Context(torch.arange(12)[None], torch.ones(1, 1, 12, 12).bool().tril())
    with path(True, 5):
        assert_close(attention(hidden, given, pe, need_weights=False)[0], attention(hidden, given, pe)[0])


def test_whoever_asks_or_watches_gets_the_weights_and_an_audit_no_kernel():
    model, inputs, seen = long_model().model, torch.randint(20, (1, 300)), []
    assert list(model.trace(inputs, inputs >= 0))[-1][1].shape == (1, 2, 300, 300)
    with model.encoder.layers[0].attention.register_forward_hook(lambda *call: seen.append(call[2][1].shape)):
        model(inputs, inputs >= 0)
    with Largest() as in_float64:
        model.double()(inputs, inputs >= 0)
    assert seen == [(1, 2, 300, 300)] and not in_float64.kernel


class AsOnCuda(TorchFunctionMode):
    """CUDA's autocast takes these in float32, and the CPU's does not."""

    WIDENED = ("cumsum", "sum", "softmax", "softplus", "exp", "log", "log1p", "pow", "layer_norm", "reciprocal")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in self.WIDENED and args[0].is_floating_point():
            args = args[0].float(), *args[1:]
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("pe", options("pe"))
@pytest.mark.parametrize("mask", ["none", "causal"])
def test_every_pe_trains_under_autocast(pe, mask):
    model, inputs = model_of(SPEC, pe=pe, mask=mask), torch.randint(20, (2, 12))
    expected = model(inputs)
    for way, rules in ((path(), AsOnCuda()), (path(), Largest()), (path(True, 5), Largest()), (path(True), AsOnCuda())):
        with way:
            with rules, torch.autocast("cpu", torch.bfloat16):
                outputs = model(inputs)
            outputs.float().square().sum().backward()
        assert_close(outputs.float(), expected, atol=0.1, rtol=0)
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


class Similar(nn.PositionalEncoding):
    """A trained bias of rank 2, which depends on the elements."""

    def __init__(self):
        super().__init__()
        self.factors = torch.nn.Linear(32, 4)

    def encode_bias_factors(self, like, context):
        return self.factors(context.hidden)[:, None].chunk(2, -1)


class Steeper(nn.Alibi):
    takes_blocks = True

    def distances(self, offsets):
        return offsets.square() / 9


@pytest.mark.parametrize("mask", [nn.full_mask, nn.causal_mask, nn.window_mask])
@pytest.mark.parametrize("pe", [Similar, Steeper])
def test_a_plugins_factors_are_its_bias_and_a_subclass_inherits_no_wrong_ones(pe, mask):
    model = nn.Predictor(nn.Transformer(SPEC, pe=pe(), mask=mask), SPEC)
    check_paths_agree(model, torch.randint(20, (3, 20)), torch.rand(3, 20) < torch.tensor([[1], [0.6], [0]]), 4)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("pe", [nn.Alibi, lambda: nn.ForgettingGate(32, 4, 1), Similar, lambda: nn.Rope(32, 4)])
def test_a_bias_of_low_rank_and_padding_take_the_kernel_with_no_mask(pe, padded):
    model = nn.Predictor(nn.Transformer(SPEC, pe=pe(), mask=nn.causal_mask, layers=1), SPEC)
    seen, _ = watched(model, 600, (torch.arange(600) % 7 >= padded)[None])
    assert seen.kernel == [(None, True)] and seen.values < 600**2 / 4


def test_a_large_bias_and_16_bits_take_the_blocks():
    model = nn.Predictor(
        nn.Transformer(SPEC, pe=nn.ForgettingGate(32, 4, 1, bias=-50), mask=nn.causal_mask, layers=1), SPEC
    )
    assert not watched(model, 600)[0].kernel
    with torch.autocast("cpu", torch.bfloat16):
        assert not any(is_causal for _, is_causal in watched(long_model(pe="alibi", mask="causal"), 600)[0].kernel)


@pytest.mark.slow
@pytest.mark.parametrize("pe", ["alibi", "fox"])
def test_the_error_of_a_fused_bias_at_8192(pe):
    model, inputs = (
        model_of(Spec(outputs=3, max_length=8192, vocab_size=20, per_element=True), pe=pe, mask="causal"),
        torch.randint(20, (1, 8192)),
    )
    with torch.no_grad():
        assert_close(model(inputs).double(), model.double()(inputs), atol=1e-4, rtol=0)


def test_new_factors_over_an_inherited_bias_are_refused():
    with pytest.raises(SettingError, match="Define encode_bias too"):
        type("Doubled", (nn.Alibi,), {"encode_bias_factors": Similar.encode_bias_factors})


class StrictlyEarlier(nn.PositionalEncoding):
    takes_blocks = True

    def encode_bias(self, like, context):
        return torch.where(context.offsets[:, None] < 0, 0, -torch.inf).to(like.dtype)


class ByIndex(nn.PositionalEncoding):
    def encode_bias_factors(self, like, context):
        index = torch.arange(like.shape[2]).to(like)[None, None, :, None] / 4
        return torch.cat([-index, 1 + 0 * index], -1), torch.cat([1 + 0 * index, index], -1)


@pytest.mark.parametrize("mask", [nn.full_mask, nn.causal_mask, nn.causal_window_mask])
@pytest.mark.parametrize("pe", [StrictlyEarlier, ByIndex])
def test_a_bias_that_hides_every_key_and_factors_that_count_the_row(pe, mask):
    model, inputs = nn.Predictor(nn.Transformer(SPEC, pe=pe(), mask=mask), SPEC), torch.randint(20, (2, 20))
    check_paths_agree(model, inputs, inputs >= 0, 4)
    if pe is StrictlyEarlier:
        assert_close(model(inputs)[:, :5], model(inputs[:, :5]))


def test_factors_keep_their_precision_under_autocast():
    context = nn.Context(torch.arange(2000)[None], torch.ones(1, 1, 1, 1).bool(), queries=slice(1999, None))
    with torch.autocast("cpu", torch.bfloat16):
        bias = ByIndex().encode_bias(torch.empty(1, 1, 1, 0, dtype=torch.bfloat16), context)
    assert bias[0, 0, 0, -3:].tolist() == [-0.5, -0.25, 0]


@pytest.mark.parametrize("length", [10, 100])
@pytest.mark.parametrize("slip", [lambda a, b: a @ b.mT, lambda a, b: (a, b[:, 0]), lambda a, b: (a, b[..., :1])])
def test_factors_of_the_wrong_shape_are_refused(slip, length):
    class Slipping(Similar):
        def encode_bias_factors(self, like, context):
            return slip(*super().encode_bias_factors(like, context))

    with pytest.raises(SettingError, match="two tensors of"):
        nn.Predictor(nn.Transformer(SPEC, pe=Slipping()), SPEC)(torch.randint(20, (2, length)))


def test_a_loaded_model_says_what_it_takes():
    with pytest.raises(SettingError, match="permlab predict"):
        model_of()(["the dog saw me"])
