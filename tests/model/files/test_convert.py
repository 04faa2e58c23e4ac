"""Conversion: each family's logits, the labels, the metadata, and the memory that it takes."""

import json
import math
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import psutil
import pytest

from harness.quantized import quantize
from harness.servers import eventually
from shortlist.errors import SetupError
from shortlist.model import quantize as quantizer
from shortlist.model.files import convert
from shortlist.model.files.families import FAMILIES, expected_tensors, read_config
from shortlist.model.files.locate import locate
from shortlist.model.files.names import LABELS
from tests.support.checkpoints import (
    CONFIG,
    as_json,
    folder_of,
    metadata_of,
    safetensors_model,
    safetensors_of,
    settings,
)
from tests.support.tools import ENVIRONMENT, run

pytestmark = pytest.mark.usefixtures("hub")  # Each test gets caches of its own.

SHAPE = {"vocab_size": 24, "num_hidden_layers": 4, "num_attention_heads": 4, "rope_theta": 100}
SHAPE |= {"num_key_value_heads": 2}
GRANITE = {"attention_multiplier": 0.6, "embedding_multiplier": 3, "residual_multiplier": 0.5}
GRANITE |= {"logits_scaling": 0.7}
MODELS = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"head_dim": 16, "rope_scaling": {"type": "linear", "factor": 3}},
    "smollm3": {},
    "granite": GRANITE,
    "granitemoe": GRANITE | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 64}
"""K-quants need rows of 256 weights."""


def random_model(folder, dtype="F32", **config):
    folder_of(settings(**config), folder)
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in expected_tensors(read_config(folder)).shapes.items():
        noise = random.standard_normal(shape, np.float32) / math.sqrt(shape[-1])
        weights[name] = noise + ("norm" in name)
    (folder / "model.safetensors").write_bytes(safetensors_of(weights, dtype))
    return weights


def reference_logits(config, weights, tokens):
    """The model as Transformers defines it. tests/converter compares with Transformers itself."""
    heads, kv_heads, family = (
        config[key] for key in ("num_attention_heads", "num_key_value_heads", "model_type")
    )
    size = config.get("head_dim", config["hidden_size"] // heads)
    places = np.arange(len(tokens)) / config.get("rope_scaling", {}).get("factor", 1)
    angles = np.outer(places, config["rope_theta"] ** (-np.arange(0, size, 2) / size))

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        scale = np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x / scale * weights[f"{name}.weight"]

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def gated(gate, up):
        return gate / (1 + np.exp(-gate)) * up

    def rotate(x):
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    def attend(x, at, rotates):
        q, k, v = (
            linear(x, f"{at}.{part}_proj").reshape(len(x), -1, size).swapaxes(0, 1)
            for part in "qkv"
        )
        if family == "qwen3":
            q, k = norm(q, f"{at}.q_norm"), norm(k, f"{at}.k_norm")
        if rotates:
            q, k = rotate(q), rotate(k)
        k, v = (each.repeat(heads // kv_heads, 0) for each in (k, v))
        scores = q @ k.swapaxes(1, 2) * config.get("attention_multiplier", size**-0.5)
        mixed = softmax(np.where(np.tri(len(x)), scores, -np.inf)) @ v
        return linear(mixed.swapaxes(0, 1).reshape(len(x), -1), f"{at}.o_proj")

    def feed_forward(x, at):
        if family != "granitemoe":
            inner = gated(linear(x, f"{at}.mlp.gate_proj"), linear(x, f"{at}.mlp.up_proj"))
            return linear(inner, f"{at}.mlp.down_proj")
        at += ".block_sparse_moe"
        votes = linear(x, f"{at}.router.layer")
        least = np.sort(votes)[:, [-config["num_experts_per_tok"]]]
        shares = softmax(np.where(votes >= least, votes, -np.inf))
        both = np.einsum("tw,eiw->tei", x, weights[f"{at}.input_linear.weight"])
        inner = gated(*np.split(both, 2, -1))
        return np.einsum("te,tei,ewi->tw", shares, inner, weights[f"{at}.output_linear.weight"])

    x = weights["model.embed_tokens.weight"][tokens] * config.get("embedding_multiplier", 1)
    residual = config.get("residual_multiplier", 1)
    for layer in range(config["num_hidden_layers"]):
        at, rotates = f"model.layers.{layer}", (family, layer % 4) != ("smollm3", 3)
        x = x + residual * attend(norm(x, f"{at}.input_layernorm"), f"{at}.self_attn", rotates)
        x = x + residual * feed_forward(norm(x, f"{at}.post_attention_layernorm"), at)
    return linear(norm(x, "model.norm"), "lm_head") / config.get("logits_scaling", 1)


def logits_of(path, tokens):
    options = {"n_threads": 1, "n_threads_batch": 1, "logits_all": True, "verbose": False}
    with closing(llama_cpp.Llama(str(path), n_ctx=64, **options)) as model:
        model.eval(tokens)
        return model.scores[: len(tokens)].copy()


def tensors_of(path):
    tensors = gguf.GGUFReader(path).tensors
    return {each.name: (each.tensor_type.name, each.data.tobytes()) for each in tensors}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_logits_that_its_definition_does(tmp_path, monkeypatch, family):
    monkeypatch.setattr(convert, "_PIECE", 200)  # Several to a tensor, and a shorter last one.
    config = CONFIG | SHAPE | MODELS[family] | {"model_type": family}
    weights, tokens = random_model(tmp_path / "m", **config), list(range(12))
    found = logits_of(locate(f"{tmp_path / 'm'}:F32"), tokens)
    assert abs(found - reference_logits(config, weights, tokens)).max() < 0.02


def test_a_label_quantizes_from_the_full_weights_once_and_leaves_nothing_else(hub, tmp_path):
    random_model(folder := tmp_path / "m", "BF16", **WIDE)
    hub.push({path.name: path.read_bytes() for path in folder.iterdir()})
    path = locate("hf:o/r:q4_k_m")
    assert sorted(each.name for each in path.parent.glob("*[!k]")) == ["r-Q4_K_M.gguf"]
    expected = quantize(locate(f"{folder}:F32"), "Q4_K_M", tmp_path / "expected.gguf")
    assert tensors_of(path) == tensors_of(expected)
    assert tensors_of(path)["blk.0.ffn_up.weight"][0] == "Q4_K"
    assert locate("hf:o/r").name == "r-Q8_0.gguf"
    hub.requests.clear()
    assert locate("hf:o/r:Q4_K_M") == path and not hub.requests


@pytest.mark.slow
@pytest.mark.parametrize("label", LABELS)
def test_every_label_gives_a_model_that_runs(tmp_path, label):
    config = CONFIG | SHAPE | WIDE | {"model_type": "granitemoe", "num_experts_per_tok": 8}
    weights = random_model(tmp_path / "m", "F16", **config | {"attention_multiplier": 64**-0.5})
    path, tokens = locate(f"{tmp_path / 'm'}:{label}"), list(range(12))
    assert gguf.LlamaFileType(metadata_of(path)["general.file_type"]).name.endswith(f"_{label}")
    found, expected = logits_of(path, tokens), reference_logits(config, weights, tokens)
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.7


def test_a_folder_with_a_label_that_conversion_cannot_give_is_refused(tmp_path):
    with pytest.raises(SetupError, match="conversion gives no Q4, only Q8_0"):
        locate(folder_of(safetensors_model(), tmp_path / "m") + ":Q4")


def test_a_label_chooses_among_a_folders_gguf_files(tmp_path):
    folder = folder_of(dict.fromkeys(["m-Q8_0.gguf", "m-Q4_0.gguf"], b"GGUF"), tmp_path / "m")
    assert locate(f"{folder}:q4_0").name == "m-Q4_0.gguf"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [("m/config.json", "out", "cannot quantize to Q4_0: .*magic"), ("", "full", "disk full")],
)
def test_the_quantizers_failure_names_its_cause(tmp_path, source, target, cause):
    random_model(tmp_path / "m", **WIDE)
    (tmp_path / "full").symlink_to("/dev/full")
    path = tmp_path / source if source else locate(f"{tmp_path / 'm'}:F32")
    with path.open("rb") as file, pytest.raises(SetupError, match=cause):
        quantizer.quantize(file, tmp_path / target, "Q4_0")


def converted(tmp_path, files):
    return metadata_of(locate(folder_of(safetensors_model() | files, tmp_path / "m")))


SAMPLING = {"temperature": 0.5, "top_k": 20, "top_p": 1, "min_p": 0.25, "repetition_penalty": 1.5}
WRITTEN = {"temp": 0.5, "top_k": 20, "top_p": 1, "min_p": 0.25, "penalty_repeat": 1.5}


@pytest.mark.parametrize(
    ("generation", "expected"),
    [
        (SAMPLING, WRITTEN),
        (SAMPLING | {"do_sample": True}, WRITTEN),
        (SAMPLING | {"do_sample": False}, {"penalty_repeat": 1.5}),
        ({"do_sample": True, "temperature": None}, {}),
    ],
)
def test_the_recommended_sampling_is_kept(tmp_path, generation, expected):
    found = converted(tmp_path, {"generation_config.json": as_json(generation)})
    sampling = {key: found[key] for key in found if key.startswith("general.sampling.")}
    assert sampling == {f"general.sampling.{name}": value for name, value in expected.items()}


TEMPLATES = {"tool_use": "T", "default": "D", "rag": "R"}
LISTED = as_json({"chat_template": [{"name": n, "template": t} for n, t in TEMPLATES.items()]})
IN_FILES = {
    f"additional_chat_templates/{n}.jinja": TEMPLATES[n].encode() for n in ("tool_use", "rag")
}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": LISTED},
        {"chat_template.json": LISTED},
        {"chat_template.jinja": b"D", **IN_FILES},
    ],
)
def test_named_templates_are_kept(hub, files):
    hub.push(safetensors_model() | files)
    found = metadata_of(locate("hf:o/r"))
    assert [found[f"tokenizer.chat_template{end}"] for end in ("", ".tool_use", ".rag")] == [*"DTR"]
    assert found["tokenizer.chat_templates"] == ["rag", "tool_use"]


def test_a_folder_is_converted_again_when_a_named_template_changes(tmp_path):
    converted(tmp_path, IN_FILES)
    (tmp_path / "m/additional_chat_templates/rag.jinja").write_text("new")
    assert metadata_of(locate(str(tmp_path / "m")))["tokenizer.chat_template.rag"] == "new"


@pytest.mark.parametrize(
    ("config", "context"),
    [
        ({"model_type": "mistral", "sliding_window": 16}, 16),
        ({"model_type": "mistral", "sliding_window": None}, 64),
        ({"model_type": "smollm3", "sliding_window": 16, "use_sliding_window": False}, 64),
    ],
)
def test_the_context_ends_where_a_sliding_window_would_start_to_matter(tmp_path, config, context):
    found = converted(tmp_path, settings(**config))
    assert found[f"{found['general.architecture']}.context_length"] == context


PEAKS = """
import json, re, resource, sys
from pathlib import Path
from shortlist.model.files import convert, locate

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10

before = peak()
locate.locate(sys.argv[1])
print(json.dumps([before, peak(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10]))
"""
LARGE = {"hidden_size": 2048, "intermediate_size": 16384, "head_dim": 32, "num_hidden_layers": 2}
LARGEST_TENSOR = 2048 * 16384 * 2
"""In bytes. The model has six of this size."""


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    random_model(folder := tmp_path_factory.mktemp("large"), "BF16", **LARGE)
    yield folder
    (folder / "model.safetensors").unlink()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("label", ["Q8_0", "Q4_0"])
def test_memory_stays_near_the_largest_tensors_size(hub, large_model, label):
    done = run(sys.executable, "-c", PEAKS, f"{large_model}:{label}", env=hub.env)
    idle, converter, quantizer = json.loads(done.stdout)
    assert converter - idle < LARGEST_TENSOR
    assert quantizer - idle < 1.5 * LARGEST_TENSOR


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_start_that_is_stopped_while_quantizing_leaves_no_process_or_file(hub, large_model, stop):
    cache = Path(hub.env["SHORTLIST_CACHE_DIR"])
    program = "import sys; from shortlist.model.files.locate import locate; locate(sys.argv[1])"
    with subprocess.Popen(
        [sys.executable, "-c", program, f"{large_model}:Q4_K_M"],
        env=ENVIRONMENT | hub.env,
        stderr=subprocess.DEVNULL,
    ) as process:
        eventually(lambda: list(cache.rglob("*.partial")), 120)
        (child,) = psutil.Process(process.pid).children()
        process.send_signal(stop)
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert {path.suffix for path in cache.rglob("*.*")} <= {".lock"}
