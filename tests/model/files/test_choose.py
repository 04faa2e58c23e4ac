"""Which file is the model, in a repository and in a folder."""

import pytest

from shortlist.errors import SetupError
from shortlist.model.files.locate import locate

SIDE_FILES = [
    *(f"{head}-m-Q4_0.gguf" for head in ("mtp", "eagle3", "dflash", "dspark")),
    *("MTP/mtp-m-Q8_0.gguf", "m-eagle3-Q8_0.gguf", "mmproj-m-F16.gguf", "m.mmproj-Q8_0.gguf"),
    *("imatrix.gguf", "imatrix_unsloth.gguf", "m-imatrix.gguf", "Qwen3-Q.imatrix.gguf"),
]


def split(stem, *numbers, of=2):
    return [f"{stem}-{number:05}-of-{of:05}.gguf" for number in numbers or range(1, of + 1)]


def fill(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"GGUF" + name.encode())
    return folder


def name_in(path):
    return path.read_bytes().removeprefix(b"GGUF").decode()


@pytest.mark.parametrize("model", ["m-Q4_0.gguf", "m-Q5_K_M.gguf", "m.gguf"])
def test_side_files_are_passed_over(hub, tmp_path, model):
    hub.push([model, *SIDE_FILES])
    for reference in ("hf:o/r", f"hf:o/r:{model}", fill(tmp_path / "m", [model, *SIDE_FILES])):
        assert name_in(locate(str(reference))) == model
    assert len(hub.transfers) == 1


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (["m-F16.gguf", "m-Q4_0.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"], "", 3),
        (["m-F16.gguf", "m-Q4_0.gguf", "m-Q4_K_M.gguf"], "", 2),
        (["m-F16.gguf", "m-Q4_0.gguf"], "", 1),
        (["m-BF16.gguf", "m.f16.gguf"], "", 1),
        (["a-Q8_0.gguf", "b-Q8_0.gguf", "a-Q4_K_M.gguf"], "", 2),
        ([*SIDE_FILES, "m-Q4_0.gguf"], "Q4_0", -1),
        (["m-Q8_0.gguf", "m-mtp-Q4_0.gguf"], "m-mtp-Q4_0.gguf", 1),
        (["m-Q4_K_M.gguf", "MTP/m-Q8_0-MTP.gguf", "m-Q8_0-mtp.gguf"], "", 0),
        # Models whose names only mention a head or a matrix.
        (["m-mtp-Q4_0.gguf", "m-mtp-Q8_0.gguf", "m-imatrix.gguf"], "", 1),
        (["m-Q4_0.gguf", "m-MTP-Q8_0.gguf"], "", 1),
        (["m-Q8_0.gguf", "m-imatrix-IQ4_XS.gguf"], "IQ4_XS", 1),
        (["m-Q8_0.gguf", "m-Q5_K_M-imatrix.gguf"], "Q5_K_M", 1),
        (["m-Q4_0.gguf", "smtp-Q8_0.gguf"], "", 1),
        # Labels.
        (["m-q4_k_m.gguf", "m-Q8_0.gguf"], "Q4_K_M", 0),
        (["m-Q2_K.gguf", "m-Q2_K_L.gguf", "m-IQ2_K.gguf"], "q2_k", 0),
        (["m-UD-Q4_K_XL.gguf", "m-Q8_0.gguf"], "Q4_K_XL", 0),
        (["m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "ud-q4_k_m", 0),
        (["m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "Q4_K_M", 1),
        (["m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "", 1),
        (["MTP/m-Q8_0-MTP.gguf", "m-Q8_0.gguf"], "Q8_0", 1),
        (["m.gguf", "old/m.gguf", "big-m.gguf"], "m.gguf", 0),
        (["a b/m@2 [x].gguf", "m.gguf"], "a b/m@2 [x].gguf", 0),
        # Split models.
        ([*split("Q8_0/m"), *split("Q4_0/m")], "q4_0", 2),
        ([*split("UD-Q6_K/m-UD-Q6_K"), *split("Q6_K/m-Q6_K")], "Q6_K", 2),
        ([*split("Q8_0/m"), "m-F16.gguf"], "Q8_0/m-00002-of-00002.gguf", 0),
        ([*split("Q8_0/m"), "m-F16.gguf"], "m-00002-of-00002.gguf", 0),
        ([*split("m-q8_0"), "m-q8_0.gguf"], "Q8_0", 2),
        ([*split("m-Q8_0", 2), "m-Q4_0.gguf"], "", 1),
        (split("m", 1, of=0), "", 0),
    ],
)
def test_a_repository_gives_the_file_that_was_meant(hub, names, wanted, chosen):
    hub.push(names)
    assert name_in(locate(f"hf:o/r:{wanted}")) == names[chosen]


@pytest.mark.parametrize(
    ("names", "wanted", "cause"),
    [
        ([*SIDE_FILES, "m-Q8_0.gguf"], "Q4_0", "no model for Q4_0; name one of: m-Q8_0.gguf$"),
        (["mtp-m-Q4_0.gguf"], "", "no model, only side files for one: mtp-m-Q4_0.gguf"),
        (["m-Q5_0.gguf", "m-Q6_K.gguf"], "", "several GGUF files; name one of: m-Q5_0.gguf, m-Q6"),
        (["a-F16.gguf", "b-F16.gguf", "c.gguf"], "f16", "several files for f16; .* b-F16.gguf$"),
        (split("Q8_0/m", 1, 3, of=3), "", "lacks Q8_0/m-00002-of-00003.gguf"),
        ([*split("m-Q8_0", 2), "m-Q4_0.gguf"], "Q8_0", "lacks m-Q8_0-00001-of-00002.gguf"),
        (["README.md"], "", "no GGUF or safetensors files"),
        (["model.safetensors", "mtp-m-Q4_0.gguf"], "Q9", "conversion gives no Q9, only Q8_0, F16"),
    ],
)
def test_no_one_model_is_refused_before_any_download(hub, names, wanted, cause):
    hub.push(names)
    with pytest.raises(SetupError, match=f"^o/r has .*{cause}"):
        locate(f"hf:o/r:{wanted}")
    assert not hub.transfers


def test_any_part_on_disk_stands_for_its_model(tmp_path):
    first, second = (fill(tmp_path, split("m")) / name for name in split("m"))
    assert locate(str(second)) == locate(str(tmp_path)) == first
    second.unlink()
    for reference in (first, tmp_path):
        with pytest.raises(SetupError, match=second.name):
            locate(str(reference))


def test_a_folder_with_no_model_of_its_own_is_searched_one_level_down(tmp_path):
    fill(tmp_path, ["mmproj-F16.gguf", *split("Q8_0/m"), *split("Q4_0/m")])
    assert name_in(locate(str(tmp_path))) == split("Q8_0/m")[0]
    assert name_in(locate(str(fill(tmp_path, ["m-Q2_K.gguf"])))) == "m-Q2_K.gguf"
