"""Class names reach the outputs that the user meant, or are refused."""

import json
import unicodedata

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from toys import compiled, logits, tiny

from arfnet_zoo import ZooError, adapt, class_names, configure, evaluate, load, save, train
from arfnet_zoo.data.names import class_list, match_classes
from arfnet_zoo.data.tables import read_rows
from arfnet_zoo.models import text

NAMES = ["cat", "sea lion", "café"]


@pytest.fixture
def random_text_tower(monkeypatch):
    def embed(_, prompts, dtype=None):
        return F.normalize(torch.randn(len(prompts), 512, dtype=dtype))

    monkeypatch.setattr(text, "embed_clip_text", embed)


@pytest.mark.parametrize("classes", ["red,green,blue", "Red,Green,Blue", "green,blue,crimson"])
def test_reordering_is_refused(model, saved, target_folder, classes):
    with pytest.raises(ZooError, match="reordering"):
        load(saved, classes=classes)
    with pytest.raises(ZooError, match="reordering"):
        adapt(model, target_folder, classes=classes, guides=())
    assert class_names(configure(model, classes=classes)) == classes.split(",")


def test_renaming_is_not_reordering(saved, tmp_path):
    assert class_names(load(saved, classes="Blue,lime,red")) == ["Blue", "lime", "red"]
    digits = save(configure(tiny(num_classes=3), classes="0,1,2"), tmp_path / "digits")
    assert class_names(load(digits, classes="1,2,3")) == ["1", "2", "3"]
    with pytest.raises(ZooError, match="reordering"):
        load(digits, classes="2,1,0")


@given(st.permutations(range(12)), st.sampled_from([int, str]))
def test_a_dict_is_read_by_its_indices(order, kind):
    names = [f"class {index}" for index in range(12)]
    assert class_list({kind(index): names[index] for index in order}) == names
    assert class_list({names[index]: kind(index) for index in order}) == names
    folders = [str(index) for index in order]
    assert class_list({name: index for index, name in enumerate(folders)}) == folders


@pytest.mark.parametrize("classes", [{0: "a", 2: "b"}, {"a": "x", "b": "y"}, {"a", "b"}])
def test_names_without_a_clear_order_are_refused(classes):
    with pytest.raises(ZooError, match="order"):
        class_list(classes)


@pytest.mark.usefixtures("random_text_tower")
def test_classes_only_name_a_trained_or_adapted_clip_head(trained, target_folder, tmp_path):
    zero_shot = save(
        load(save(tiny("arfnet_clip_b32"), tmp_path / "a"), classes=NAMES), tmp_path / "b"
    )
    assert class_names(load(zero_shot, classes="x,y")) == ["x", "y"]
    adapted = adapt(load(zero_shot), target_folder, method="shot", keep_source=False, epochs=1)
    for model in trained("arfnet_clip_b32"), adapted:
        folder = save(model, tmp_path / "c", overwrite=True)
        renamed = load(folder, classes="x,y,z")
        assert class_names(renamed) == ["x", "y", "z"]
        assert torch.equal(logits(renamed), logits(model))
        assert renamed.adaptation == model.adaptation
        with pytest.raises(ZooError, match="3 outputs but 2"):
            load(folder, classes="x,y")


def test_different_names_get_different_prompts():
    names = ["square, red", "Square, blue", "tabby, tabby cat", "sea_lion"]
    assert text.phrases(names) == ["square, red", "Square, blue", "tabby", "sea lion"]
    with pytest.raises(ZooError, match="cannot tell 'Sea lion', 'sea_lion' apart"):
        text.build_classifier(tiny("arfnet_clip_b32"), ["cat", "Sea lion", "sea_lion"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "content",
    [
        "cat\nsea lion\ncafé",
        "cat\r\nsea lion\r\ncafé\r\n\r\n",
        "cat\rsea lion\rcafé",
        ' cat ,,\n"sea lion",,\n,,\ncafe\u0301;\n',
        "cat, sea lion, café\n",
        "0,cat\n1,sea lion\n2,café",
        "sep=;\nMy animals\n\nname;id\ncafé;2\ncat;0\nsea lion;1",
        json.dumps(NAMES, indent=1, ensure_ascii=False),
        json.dumps({2: "café", 0: "cat", 1: "sea lion"}),
    ],
)
def test_names_files_as_they_are_saved(tmp_path, content, encoding):
    for name in "names.txt", "names.csv":
        (tmp_path / name).write_bytes(content.encode(encoding))
        assert class_list(str(tmp_path / name)) == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat\ndog\ncat", "more than once: 'cat'"),
        (b"cat,pet\nlion,wild", "Line 1.*several columns"),
        (b"id,name", "Line 1.*several columns"),
        (b"```\ncat\ndog\n```", "Line 1.*heading"),
        (b"1,cat\n2,dog", "not numbered 0 to 1"),
        (b"0,cat\n1,dog\n1,cow", "two names one number"),
        ("cat\ncafé".encode("cp1252"), "Line 2.*Windows-1252.*UTF-8"),
        (b"Class name\ncat\ndog", "Line 1.*heading"),
        (b"Species\nCat\nDog", "Line 1.*heading"),
        (b"Animal\ncat\ndog", "Line 1.*heading"),
        (b"Pet classes 2024\nCat\nDog", "Line 1.*title"),
        (b"Our pets\n\nCat\nDog", "Line 1.*title"),
        (b"['cat', 'dog']", "not valid JSON"),
        (b'{"names": ["cat", "dog"]}', "not a list of names"),
        (b'"cat\ndog', "quotes"),
        (b"cat", "at least two"),
        (b"", "at least two"),
    ],
)
def test_ambiguous_names_files(tmp_path, content, message):
    (tmp_path / "names.csv").write_bytes(content)
    with pytest.raises(ZooError, match=message):
        class_list(tmp_path / "names.csv")


def test_the_number_of_outputs_tells_a_heading_from_a_class(tmp_path):
    (file := tmp_path / "names.txt").write_text("Persian\ndog, small\ndog, large")
    assert class_list(file, 3) == ["Persian", "dog, small", "dog, large"]
    file.write_text("0,cat,pet\n1,lion,wild")
    with pytest.raises(ZooError, match="several columns"):
        class_list(file, 2)
    file.write_text("tier\nkatze\nhund")
    with pytest.raises(ZooError, match="heading, since the model has 2 outputs"):
        class_list(file, 2)


def test_tables_keep_their_columns_and_line_numbers(tmp_path):
    (file := tmp_path / "table.csv").write_text(';path;label;\n\n;"a;1.jpg";\n;b,2.jpg; cat;\n')
    assert read_rows(file) == [
        (1, ["path", "label"]),
        (3, ["a;1.jpg", ""]),
        (4, ["b,2.jpg", "cat"]),
    ]


def test_classes_match_by_name():
    decomposed = unicodedata.normalize("NFD", "café")
    known = ["back pack", "café", "tabby, tabby cat", "Rose", "rose"]
    found = {"Back_Pack": 0, decomposed: 1, "tabby": 2, "rose": 4}
    assert match_classes(found, known) == found
    with pytest.raises(ZooError, match="'ROSE', 'zebra'"):
        match_classes(["zebra", "ROSE"], known)


def test_numbered_folders_are_ambiguous_to_a_nameless_model(source_folder, tmp_path):
    (folder := tmp_path / "numbered").mkdir()
    (folder / "2").symlink_to(source_folder / "red")
    model, as_text = tiny(num_classes=12), sorted(map(str, range(12)))
    model.fc.bias.data[as_text.index("2")] = 1e3
    saved = save(model, tmp_path / "model")
    for nameless in model, load(saved):
        with pytest.raises(ZooError, match=r"ambiguous.*ImageFolder"):
            evaluate(nameless, folder)
    assert evaluate(load(saved, classes=as_text), folder).accuracy == 1
    assert evaluate(load(saved, classes=range(12)), folder).accuracy == 0


@pytest.mark.parametrize("wrap", [torch.nn.DataParallel, compiled])
def test_a_wrapper_passes_new_names_to_the_model_inside(wrap, source_folder, tmp_path):
    inner = configure(tiny("resnet18", num_classes=3), classes="x,y,z")
    wrapper = wrap(inner)
    assert train(wrapper, source_folder, epochs=0) is wrapper
    assert evaluate(load(save(inner, tmp_path / "model")), source_folder).accuracy == 1
    adapt(wrapper, source_folder, classes="b,g,r", method="shot", epochs=0)
    assert class_names(inner) == class_names(wrapper) == ["b", "g", "r"]
