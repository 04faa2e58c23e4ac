"""References, revisions, access, and caches that other tools filled."""

import hashlib
import json
import os
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader, PoolingType
from huggingface_hub import HfApi, constants, hf_hub_download

from harness.servers import Shortlist
from shortlist.errors import SetupError
from shortlist.model.files.locate import locate
from tests.support.checkpoints import WIDTH, safetensors_model
from tests.support.encoders import encoder_files
from tests.support.hub import MEMBER, STRANGER, UNSERVED_COMMIT, etag_of
from tests.support.tools import ENVIRONMENT

QUANTS = ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "m-F16.gguf"]
PARTS = [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.fixture(params=["HF_HUB_OFFLINE", "no network"])
def go_offline(request, hub, monkeypatch):
    def go_offline():
        if request.param == "HF_HUB_OFFLINE":
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
            return "HF_HUB_OFFLINE is set"
        hub.shutdown()
        hub.socket.shutdown(socket.SHUT_RDWR)  # It refuses connections, but gives up its port.
        hub.socket.bind(hub.server_address)  # Or another test's hub might answer there.
        monkeypatch.setattr(time, "sleep", lambda _: None)  # Between the client's retries.
        return f"no answer from {hub.url}"

    return go_offline


def cache_with_client(hub, names):
    for name in names:
        hf_hub_download("o/r", name)


def cache_as_llama_server(hub, names, root=None, links=True):
    """It keeps no locks or listings, and moves a file into the snapshot where it cannot link."""
    folder, commit = (root or hub.cache) / "models--o--r", hub.refs["main"]
    for part in ("refs", "blobs"):
        (folder / part).mkdir(parents=True)
    (folder / "refs/main").write_text(commit)
    for name in names:
        content, path = hub.commits[commit][name], folder / "snapshots" / commit / name
        path.parent.mkdir(parents=True, exist_ok=True)
        blob = folder / "blobs" / etag_of(content)
        (blob if links else path).write_bytes(content)
        if links:
            path.symlink_to(os.path.relpath(blob, path.parent))


def cache_without_links(hub, names):
    cache_as_llama_server(hub, names, links=False)


def cache_in_llama_cache(hub, names):
    os.environ["LLAMA_CACHE"] = str(root := hub.cache.with_name("llama"))  # The hub restores it.
    cache_as_llama_server(hub, names, root)


by_every_tool = pytest.mark.parametrize(
    "cache", [cache_with_client, cache_as_llama_server, cache_without_links, cache_in_llama_cache]
)


def tensor(value):
    return np.full(WIDTH, value, np.float32).tobytes()


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def test_a_reference_that_has_started_needs_no_network_and_is_not_updated(hub):
    hub.push(QUANTS)
    first = locate("hf:o/r")
    assert first.name == "m-Q8_0.gguf" and len(hub.transfers) == 1
    hub.push({"m-Q8_0.gguf": b"GGUF new"})
    hub.requests.clear()
    assert locate("hf:o/r") == locate("hf:o/r@main") == first and not hub.requests
    first.unlink()
    assert locate("hf:o/r").read_bytes() == b"GGUF new"


def test_notes_and_conversions_of_the_released_version_are_used(hub, tmp_path):
    converted = tmp_path / "cache/models" / digest("1:o/converted") / "converted-Q8_0.gguf"
    noted, head = tmp_path / "m-Q4_K_M.gguf", tmp_path / "mtp-m-Q4_0.gguf"
    for path in (converted, noted, head):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"GGUF")
    (notes := tmp_path / "cache/downloads").mkdir()
    (notes / digest("o/r:")).write_text(str(noted))
    (notes / digest("o/r:Q4_0")).write_text(str(head))
    assert locate("hf:o/converted") == converted and locate("hf:o/r") == noted
    assert not hub.requests
    hub.push([head.name, "m-Q4_0.gguf"])
    assert locate("hf:o/r:Q4_0").name == "m-Q4_0.gguf"


@pytest.mark.parametrize("folder", ["", "Q8_0/"])
def test_a_mirror_may_announce_a_commit_that_it_does_not_serve(hub, folder):
    hub.push({f"{folder}m-0000{n}-of-00002.gguf": b"GGUF%d" % n for n in (1, 2)})
    hub.announced = UNSERVED_COMMIT
    parts = sorted(locate("hf:o/r").parent.iterdir())
    assert [part.read_bytes() for part in parts] == [b"GGUF1", b"GGUF2"]


@pytest.mark.parametrize("ref", ["v1.0", "refs/pr/7", "team/new-quants", None])
def test_a_revision_combines_with_a_quant_or_a_file(hub, ref):
    commit = hub.push({name: b"GGUF old " + name.encode() for name in QUANTS}, ref or "main")
    hub.push(QUANTS)
    for _ in ("download", "note"):
        for wanted, name in [("", QUANTS[1]), (":q4_k_m", QUANTS[0]), (":m-F16.gguf", QUANTS[2])]:
            old, new = locate(f"hf:o/r@{ref or commit}{wanted}"), locate(f"hf:o/r{wanted}")
            assert old.read_bytes() == b"GGUF old " + name.encode()
            assert new.read_bytes() == b"GGUF" + name.encode()


def test_each_revision_has_its_own_conversion(hub):
    hub.push(safetensors_model(1) | {"imatrix.gguf": b"GGUF"})
    hub.push(safetensors_model(2), "refs/pr/7")
    main, changed = locate("hf:o/r"), locate("hf:o/r@refs/pr/7")
    assert main.read_bytes().endswith(tensor(1)) and changed.read_bytes().endswith(tensor(2))
    hub.requests.clear()
    assert locate("hf:o/r@refs/pr/7:q8_0") == changed and not hub.requests


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("hf:", "'' is not a repository's name"),
        ("hf://o/r", "'//o/r' is not a repository's name"),
        ("hf:o/r/m.gguf", r"as hf:owner/repo\[@revision\]\[:quant or file\]"),
        ("hf:o/r--s", "Cannot have -- or .. in repo_id"),
        ("hf:o/r@", "'' is not a branch, tag or commit"),
        ("hf:o/r@../x", "'../x' is not a branch, tag or commit"),
        ("hf:o/r@/x", "'/x' is not a branch, tag or commit"),
        ("hf:o/r:Q8_0@v1", "the revision comes before the colon"),
        ("o/r:Q8_0", "for a repository, write hf:o/r:Q8_0"),
        ("models/m.gguf", "No such file or directory: models/m.gguf"),
    ],
)
def test_a_bad_reference_is_explained(hub, reference, cause):
    with pytest.raises(SetupError, match=cause):
        locate(reference)
    assert not hub.requests


@pytest.mark.parametrize(
    ("access", "token", "source", "advice"),
    [
        ("gated", "", "o/r", r"it is gated; ask for access at http://.*/o/r, and .* set HF_TOKEN"),
        ("gated", STRANGER, "o/r", "it is gated, and the token's account has no access; ask"),
        ("gated", "hf_wrong", "o/r", "the token is wrong or has expired; .* set HF_TOKEN"),
        ("private", "", "o/r", "there is no such repository, or it is private; .* set HF_TOKEN"),
        ("private", STRANGER, "o/r", ".* it is private and the token may not read it"),
        ("public", "", "o/typo", "there is no such repository"),
        ("public", "", "o/r@v9", "it has no branch, tag or commit v9"),
    ],
)
def test_a_refusal_says_what_to_do(hub, monkeypatch, access, token, source, advice):
    hub.push(QUANTS)
    hub.access = access
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(SetupError, match=f"^cannot get {source} from the hub: {advice}") as caught:
        locate(f"hf:{source}")
    assert "hf_" not in str(caught.value)


@pytest.mark.parametrize("redirects", [True, False])
@pytest.mark.parametrize("access", ["gated", "private"])
def test_a_token_opens_a_repository_and_goes_only_to_the_hub(hub, access, redirects):
    hub.push(QUANTS)
    hub.access, hub.redirects = access, redirects
    Path(hub.env["HF_TOKEN_PATH"]).write_text(MEMBER)  # As `hf auth login` does.
    assert locate("hf:o/r").read_bytes() == b"GGUFm-Q8_0.gguf"
    assert not hub.tokens_at_storage


@by_every_tool
def test_what_another_tool_cached_starts_offline(hub, cache, go_offline, caplog):
    commit = hub.push([*QUANTS, "mtp-m-Q8_0.gguf"])
    cache(hub, ["m-Q4_K_M.gguf", "mtp-m-Q8_0.gguf"])
    reason = go_offline()
    for rest in ("", ":q4_k_m", ":m-Q4_K_M.gguf", f"@{commit}"):
        assert locate(f"hf:o/r{rest}").read_bytes() == b"GGUFm-Q4_K_M.gguf"
    assert f"m-Q4_K_M.gguf from the cache: {reason}" in caplog.text
    for rest in (":Q8_0", "@v1"):
        with pytest.raises(SetupError, match=f"{reason}.* only hf:o/r@{commit}:m-Q4_K_M.gguf$"):
            locate(f"hf:o/r{rest}")


def test_offline_with_nothing_cached_says_so(hub, go_offline):
    with pytest.raises(SetupError, match=f"{go_offline()}.*no whole model of it is cached"):
        locate("hf:o/r")


def test_a_hub_that_never_answers_is_not_waited_for(hub, monkeypatch):
    hub.push(QUANTS)
    cache_with_client(hub, ["m-F16.gguf"])
    hub.shutdown()
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    assert locate("hf:o/r").name == "m-F16.gguf"


def test_a_cached_model_starts_though_the_hub_refuses_and_is_not_kept_as_the_choice(hub):
    hub.push(QUANTS)
    cache_with_client(hub, ["m-F16.gguf"])
    hub.access = "gated"
    assert locate("hf:o/r").name == "m-F16.gguf"
    hub.access = "public"
    assert locate("hf:o/r").name == "m-Q8_0.gguf"


def test_a_cached_file_that_the_hub_has_dropped_is_not_chosen(hub):
    hub.push(["old.gguf"])
    cache_with_client(hub, ["old.gguf"])
    hub.push(["new.gguf"])
    assert locate("hf:o/r").name == "new.gguf"


@by_every_tool
def test_only_the_parts_that_are_not_cached_are_fetched(hub, cache):
    commit = hub.push(PARTS)
    cache(hub, PARTS[:1])
    hub.transfers.clear()
    assert len(list(locate("hf:o/r").parent.iterdir())) == 2
    assert hub.transfers == [(etag_of(hub.commits[commit][PARTS[1]]), 0)]


def test_offline_a_split_model_counts_only_when_it_is_whole(hub, go_offline):
    hub.push([*PARTS, "m-F16.gguf"])
    cache_with_client(hub, [*PARTS, "m-F16.gguf"])
    go_offline()
    first = locate("hf:o/r")
    assert first.match(PARTS[0])
    first.with_name(Path(PARTS[1]).name).resolve().unlink()
    assert locate("hf:o/r").name == "m-F16.gguf"


def test_cached_safetensors_are_converted_offline(hub, go_offline):
    hub.push(files := safetensors_model(3))
    cache_with_client(hub, files)
    go_offline()
    path = locate("hf:o/r")
    assert path.name == "r-Q8_0.gguf" and path.read_bytes().endswith(tensor(3))


def test_an_embedding_model_is_fetched_with_its_pooling(hub):
    hub.push(encoder_files("cls"))
    assert GGUFReader(locate("hf:o/r")).fields["bert.pooling_type"].contents() == PoolingType.CLS


def test_offline_an_embedding_model_needs_its_pooling_in_the_cache(hub, go_offline):
    hub.push(files := encoder_files("cls"))
    cache_with_client(hub, encoder_files())
    reason = go_offline()
    with pytest.raises(SetupError, match=f"{reason}.* lacks modules.json"):
        locate("hf:o/r")
    (snapshot,) = hub.cache.glob("*/snapshots/*")
    (snapshot / "1_Pooling").mkdir()
    for name in files.keys() - encoder_files().keys():
        (snapshot / name).write_bytes(files[name])
    assert locate("hf:o/r").name == "r-F16.gguf"


def test_the_client_finds_what_we_fetched(hub):
    hub.push(QUANTS)
    path = locate("hf:o/r")
    assert HfApi().hf_hub_download("o/r", path.name, local_files_only=True) == str(path)
    assert path.is_symlink()


def test_the_server_starts_offline_and_logs_why(hub, tiny_model):
    hub.push({"tiny-Q4_0.gguf": tiny_model.read_bytes()})
    cache_as_llama_server(hub, ["tiny-Q4_0.gguf"])
    env = ENVIRONMENT | hub.env | {"HF_HUB_OFFLINE": "1"}
    with Shortlist("--model", "hf:o/r", env=env) as server, server.client() as client:
        assert client.server_info().model == "tiny-Q4_0" and not hub.requests
        assert "HF_HUB_OFFLINE is set" in json.loads(server.log.splitlines()[0])["event"]
