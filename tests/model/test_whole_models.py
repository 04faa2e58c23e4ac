"""A model that lacks a part, or has a wrong one, does not start."""

import hashlib
import math
from contextlib import ExitStack
from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

from harness.architectures import Shape
from shortlist.errors import SetupError
from shortlist.model.files import download, store
from shortlist.model.files.locate import locate
from shortlist.model.loading import ModelSpec, load
from tests.support.checkpoints import (
    BODY,
    HEAD,
    INDEX,
    SHARDS,
    WIDTH,
    folder_of,
    safetensors,
    safetensors_model,
    settings,
    sharded_model,
)
from tests.support.hub import etag_of
from tests.support.tiny_models import write_tiny_model

pytestmark = pytest.mark.usefixtures("hub")  # Each test gets caches of its own.

SINGLE = "model.safetensors"
WHOLE = safetensors(BODY | HEAD)


def values_in(path):
    tensors = gguf.GGUFReader(path).tensors
    weights = np.concatenate([gguf.dequantize(t.data, t.tensor_type).ravel() for t in tensors])
    return set(weights.round(1))


def start(reference):
    spec = ModelSpec(str(reference), 64, 0, 1, 1, 1, 0, "fast", 1 << 40)
    with ExitStack() as owned:
        return load(spec, owned).info.name


def git_hash(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


BROKEN_SHARDS = {
    "no last shard": ({SHARDS[1]: None}, f"lacks {SHARDS[1]}, which its {INDEX} lists"),
    "no shard yet": (dict.fromkeys(SHARDS), f"lacks {SHARDS[0]} and 1 more"),
    "nor an index": ({SHARDS[1]: None, INDEX: None}, "not a whole model: it lacks lm_head.weight"),
    "doubled": ({SHARDS[1]: WHOLE}, f"twice, in {SHARDS[0]} and {SHARDS[1]}"),
    "stale, no index": ({INDEX: None, SINGLE: WHOLE}, f"twice, in .* and {SINGLE}"),
    "half an index": ({INDEX: b'{"weight_map": {'}, f"{INDEX}: Invalid JSON"),
    "index to elsewhere": ({INDEX: b'{"weight_map": {"a": "../b"}}'}, "lacks ../b"),
    "cut in the data": ({SHARDS[1]: safetensors(HEAD)[:-1]}, "cut short: it lacks some of lm_head"),
    "cut in the header": ({SHARDS[1]: safetensors(HEAD)[:20]}, f"{SHARDS[1]} is cut short"),
    "empty": ({SHARDS[1]: b""}, f"{SHARDS[1]} is cut short"),
    "a Git LFS pointer": ({SHARDS[1]: b"version https://git-lfs"}, "not a safetensors file"),
    "zeros to come": ({SHARDS[0]: safetensors(BODY, 0)}, f"{SHARDS[0]} is damaged or unfinished"),
    "NaN": ({SHARDS[1]: safetensors(HEAD, math.nan)}, f"{SHARDS[1]} is damaged or unfinished"),
    "more layers": (settings(num_hidden_layers=2), "lacks model.layers.1.input_layernorm.weight"),
    "a stray": ({SHARDS[1]: safetensors(HEAD | {"extra": [1]})}, "model.extra, for which its"),
    "no biases": (settings(attention_bias=True), "lacks model.layers.0.self_attn.q_proj.bias"),
    "other heads": (settings(num_key_value_heads=2), r"\(16, 32\), where .* implies \(32, 32\)"),
    "other activation": (settings(hidden_act="gelu"), "the activation 'gelu'"),
    "an adapter": ({"adapter_model.safetensors": WHOLE}, "must first be merged"),
}


@pytest.mark.parametrize(("changes", "cause"), BROKEN_SHARDS.values(), ids=BROKEN_SHARDS)
def test_a_folder_that_is_not_one_whole_model_is_not_converted(tmp_path, changes, cause):
    with pytest.raises(SetupError, match=cause):
        locate(folder_of(sharded_model() | changes, tmp_path / "m"))
    assert not list(tmp_path.rglob("*.gguf"))


def test_the_index_decides_which_files_are_the_model(hub, tmp_path):
    hub.push(files := sharded_model(2) | {SINGLE: WHOLE})
    assert values_in(locate(folder_of(files, tmp_path / "m"))) == {2}
    assert values_in(locate("hf:o/r")) == {2} and (etag_of(WHOLE), 0) not in hub.transfers


def test_a_repository_that_lacks_a_shard_is_refused_before_the_others_are_fetched(hub):
    hub.push({name: content for name, content in sharded_model().items() if name != SHARDS[1]})
    with pytest.raises(SetupError, match=f"o/r lacks {SHARDS[1]}"):
        locate("hf:o/r")
    assert not any(SHARDS[0] in path for path in hub.requests)


def test_a_tied_model_needs_no_head_and_a_model_may_have_biases(tmp_path):
    biases = {"gate": 64, "up": 64, "down": WIDTH}
    biases = {f"model.layers.0.mlp.{name}_proj.bias": [size] for name, size in biases.items()}
    files = settings(tie_word_embeddings=True, mlp_bias=True) | {SINGLE: safetensors(BODY | biases)}
    names = {
        each.name for each in gguf.GGUFReader(locate(folder_of(files, tmp_path / "m"))).tensors
    }
    assert "output.weight" not in names and "blk.0.ffn_up.bias" in names


def test_a_template_in_a_file_of_its_own_wins_over_a_stale_one_in_the_config(tmp_path):
    both = {"tokenizer_config.json": b'{"chat_template": "old"}', "chat_template.jinja": b"new"}
    converted = gguf.GGUFReader(locate(folder_of(safetensors_model() | both, tmp_path / "m")))
    assert converted.fields["tokenizer.chat_template"].contents() == "new"


def test_a_folder_is_checked_again_when_its_files_change(tmp_path):
    folder = folder_of(sharded_model(1), tmp_path / "m")
    assert values_in(locate(folder)) == {1}
    assert values_in(locate(folder_of(sharded_model(2), tmp_path / "m"))) == {2}
    Path(folder, SHARDS[1]).unlink()
    with pytest.raises(SetupError, match="lacks"):
        locate(folder)


def older_conversion(version=store.UNCHECKED_VERSION):
    path = store.converted_path("r", "o/r", "Q8_0", version)
    path.parent.mkdir(parents=True)
    path.write_bytes(b"GGUF noise")
    return path


def cache_with_client(hub, files):
    hub.push(files)
    for name in files:
        hf_hub_download("o/r", name)
    hub.requests.clear()


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_releases_conversion_is_made_again_without_the_network(hub, version):
    cache_with_client(hub, sharded_model(2) | {SINGLE: WHOLE})
    older_conversion(version)
    assert values_in(locate("hf:o/r")) == {2} and not hub.requests


def test_the_newest_one_is_used_if_its_source_is_gone(hub):
    _, newest = older_conversion(1), older_conversion(2)
    assert locate("hf:o/r") == newest and not hub.requests


@pytest.mark.parametrize("version", [1, 2])
def test_one_is_kept_and_used_if_its_source_is_whole_but_now_refused(hub, caplog, version):
    cache_with_client(hub, safetensors_model() | settings(partial_rotary_factor=0.5))
    older = older_conversion(version)
    assert locate("hf:o/r") == older and "partial_rotary_factor" in caplog.text


def test_one_that_came_from_a_damaged_download_is_never_used(hub):
    hub.push(files := safetensors_model())
    hub.damaged = {WHOLE}
    *_, weights = (Path(hf_hub_download("o/r", name)) for name in files)
    older_conversion()
    with pytest.raises(SetupError, match=f"{SINGLE} is damaged.* Delete {weights.resolve()}"):
        locate("hf:o/r")
    weights.resolve().unlink()
    hub.damaged.clear()
    assert values_in(locate("hf:o/r")) == {1}


@pytest.mark.parametrize("name", [SINGLE, "config.json"])
@pytest.mark.parametrize("hash_of", [etag_of, git_hash])
def test_wrong_bytes_of_the_right_length_never_enter_the_cache(hub, hash_of, name):
    hub.push(files := safetensors_model())
    hub.redirects, hub.hash_of, hub.damaged = False, hash_of, {files[name]}
    with pytest.raises(SetupError, match=f"{name} was damaged on its way"):
        locate("hf:o/r")
    assert not list(hub.cache.rglob(f"blobs/{hash_of(files[name])}*"))
    hub.damaged.clear()
    assert values_in(locate("hf:o/r")) == {1}


def test_nor_do_those_that_come_by_xet(hub, monkeypatch):
    """The mock hub does not speak Xet, so a function stands in for that transfer."""
    hub.push({"m.gguf": b"GGUF right"})
    hub.offers_xet, arriving = True, [b"GGUF right", b"GGUF wrong"]
    monkeypatch.setattr(constants, "HF_XET_HIGH_PERFORMANCE", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(
        download,
        "xet_get",
        lambda incomplete_path, **_: incomplete_path.write_bytes(arriving.pop()),
    )
    with pytest.raises(SetupError, match="was damaged on its way"):
        locate("hf:o/r")
    assert not list(hub.repository.glob("blobs/*"))
    assert locate("hf:o/r").read_bytes() == b"GGUF right" and not hub.transfers


def test_a_mirror_that_gives_no_hash_still_serves(hub):
    hub.push(safetensors_model())
    hub.redirects, hub.hash_of = False, lambda content: f"length-{len(content)}"
    assert values_in(locate("hf:o/r")) == {1}


def test_a_damaged_file_that_another_tool_cached_does_not_start(hub, tiny_model):
    hub.push({"m.gguf": tiny_model.read_bytes()})
    hub.damaged = {tiny_model.read_bytes()}
    blob = Path(hf_hub_download("o/r", "m.gguf")).resolve()
    with pytest.raises(SetupError, match=f"m.gguf is damaged.* Delete {blob}"):
        start("hf:o/r")
    blob.unlink()
    hub.damaged.clear()
    assert start("hf:o/r") == "m"


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_gguf_file_of_full_length_with_half_its_bytes_does_not_start(
    tiny_model, tmp_path, filler
):
    content = tiny_model.read_bytes()
    (path := tmp_path / "m.gguf").write_bytes(content[:20_000].ljust(len(content), filler))
    with pytest.raises(SetupError, match="damaged or unfinished"):
        start(path)


def from_a_wider_model(part):
    (other := part.parent / "other").mkdir()
    write_tiny_model(other / "m.gguf", "llama", Shape(expansion=4), split_max_tensors=8)
    (other / part.name).replace(part)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "No such file.*m-00002-of-00003"),
        (lambda part: part.write_bytes(part.read_bytes()[:-999]), "not within the file bounds"),
        (lambda part: part.write_bytes(next(part.parent.glob("m-00003*")).read_bytes()), "split"),
        (from_a_wider_model, "wrong shape"),
    ],
    ids=["missing", "cut", "another part", "another model's"],
)
def test_a_split_model_with_a_bad_part_does_not_start(tmp_path, damage, cause):
    write_tiny_model(tmp_path / "m.gguf", "llama", split_max_tensors=8)
    first, second, _ = sorted(tmp_path.glob("m-*.gguf"))
    damage(second)
    with pytest.raises(SetupError, match=cause):
        start(first)


def test_a_part_that_was_renamed_does_not_start_alone(tmp_path):
    write_tiny_model(tmp_path / "m.gguf", "llama", split_max_tensors=8)
    for part in sorted(tmp_path.glob("m-*.gguf"))[:2]:
        with pytest.raises(SetupError, match="split"):
            start(part.replace(tmp_path / "alone.gguf"))
