"""A model stated in kvtune's own terms: a preset, or a user's TOML file."""

import tomllib
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec

from kvtune.errors import InputError, unknown_name
from kvtune.models.checkpoint.families import DESCRIPTION_REMEDY
from kvtune.models.kv_bytes import KV_DTYPES
from kvtune.models.layers import Experts, Mlp
from kvtune.models.model import Model
from kvtune.models.weights import LAYER_PARTS

_EXPERTS_PER_TOKEN = 8  # where only totals are stated; it sets how many experts a batch reaches
_Parameters = Annotated[float, msgspec.Meta(ge=1, le=1e15)]


@dataclass(frozen=True)
class _Totals:
    """Keys that stand in for the shapes that a model card leaves out."""

    layers: int | None = None
    parameters: _Parameters | None = None
    active_parameters: _Parameters | None = None
    weight_dtype: str | None = None


def parse_description(text: str, name: str, source: str) -> Model:
    try:
        return replace(described_model(tomllib.loads(text), name), description=text)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{source}: {error}. {DESCRIPTION_REMEDY}") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def described_model(table: dict[str, Any], name: str) -> Model:
    """The keys are the fields of `Model` and of `_Totals`."""
    totals = msgspec.convert(table, _Totals)
    all_full = {"kv_groups": [{"kind": "full", "layers": totals.layers}]} if totals.layers else {}
    model = msgspec.convert({"name": name} | all_full | table, Model)
    _check_keys(table, msgspec.to_builtins(model) | vars(totals))
    if problem := _contradiction(model, totals):
        raise InputError(f"{problem}.")
    if totals.parameters:
        model = _filled(model, totals.parameters, totals.active_parameters or totals.parameters)
    return model.with_weight_dtype(totals.weight_dtype) if totals.weight_dtype else model


def _check_keys(given: Any, read: Any) -> None:
    if isinstance(given, list):
        for pair in zip(given, read, strict=True):
            _check_keys(*pair)
    elif isinstance(given, dict):
        for key, value in given.items():
            if key not in read:
                raise unknown_name("key", key, read)
            _check_keys(value, read[key])


def _contradiction(model: Model, totals: _Totals) -> str | None:
    groups, experts = model.kv_groups, model.experts
    shapes = [model.attention_of(group) for group in groups]
    shares = (sum(q.share for q in model.quantization if p in q.parts) for p in LAYER_PARTS)
    problems = {
        "kv_groups needs a group with attention": not model.attention_groups,
        "layers must be the sum of those in kv_groups": totals.layers not in (None, model.layers),
        "give window_tokens to windowed and chunked groups, and to no others": any(
            bool(group.window_tokens) != (group.kind in ("windowed", "chunked")) for group in groups
        ),
        "a recurrent group and the key recurrent need each other": (
            bool(model.recurrent) != bool(model.layers_of("recurrent"))
        ),
        "kv_heads must divide query_heads, and be 1 beside a latent": any(
            shape.query_heads % shape.kv_heads or (shape.latent and shape.kv_heads > 1)
            for shape in shapes
        ),
        "compress_ratio must be 4 or 128": any(g.compress_ratio not in (0, 4, 128) for g in groups),
        "give either parameters, or mlps and experts": (
            bool(totals.parameters or totals.active_parameters) == bool(model.mlps or experts)
            or bool(totals.active_parameters and not totals.parameters)
        ),
        "per_token can't exceed the count of experts": experts
        and experts.per_token > experts.count,
        "the shares of a part's quantization exceed 1": max(shares) > 1,
        f"kv_dtype must be one of {', '.join(KV_DTYPES)}": model.kv_dtype not in KV_DTYPES,
    }
    return next((problem for problem, applies in problems.items() if applies), None)


def _filled(model: Model, parameters: float, active_parameters: float) -> Model:
    """Add the MLP or the experts that make up the totals."""
    others, layers = model.parameters, model.layers
    weights_per_width = layers * sum(
        matrix.weights for matrix in Mlp(1, 1).matrices(model.hidden_size, model.gated_mlp)
    )
    if not others + _EXPERTS_PER_TOKEN * weights_per_width <= active_parameters <= parameters:
        raise InputError(
            f"attention and embeddings alone have {others:,} weights. parameters and "
            "active_parameters must be above that, and the second can't exceed the first."
        )
    if active_parameters == parameters:
        return replace(model, mlps=(Mlp(layers, round((parameters - others) / weights_per_width)),))
    count = round(_EXPERTS_PER_TOKEN * (parameters - others) / (active_parameters - others))
    routers = layers * model.hidden_size * count
    width = max(round((parameters - others - routers) / weights_per_width / count), 1)
    return replace(model, experts=Experts(layers, count, _EXPERTS_PER_TOKEN, width))
