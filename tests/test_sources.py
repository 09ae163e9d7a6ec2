"""Arrays, bytes, pairs, data sets and loaders give what the same files give."""

import shutil
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform, resolve_data_config
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from toys import same_weights, tiny, write_domain

from arfnet_zoo import ZooError, adapt, class_names, evaluate, predict, train
from arfnet_zoo.data.images import read_images
from arfnet_zoo.models.learned import remember
from arfnet_zoo.models.metadata import preprocessing_of

NAMES = ["blue", "green", "red"]


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    """A stream of unknown length gets the fast copy of a model, which may otherwise be bf16."""
    monkeypatch.setenv("ARFNET_ZOO_PRECISION", "fp32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("few"), shifted=1, counts=(4, 4, 4))


@pytest.fixture
def files(folder):
    return sorted(folder.glob("*/*"))


def stack(files):
    return np.stack([np.array(Image.open(file)) for file in files])


def scores(model, source):
    return [dict(prediction.top)["green"] for prediction in predict(model, source)]


def numbers(files):
    return [NAMES.index(file.parent.name) for file in files]


def hugging_face(files, decode=True):
    columns = {"img": datasets.Image(decode=decode), "label": datasets.ClassLabel(names=NAMES)}
    rows = {"img": list(map(str, files)), "label": numbers(files)}
    return datasets.Dataset.from_dict(rows, features=datasets.Features(columns))


def prepared(folder, model):
    return ImageFolder(folder, create_transform(**resolve_data_config(model=model)))


LABELLED = {
    "paths": lambda files: [(str(file), file.parent.name) for file in files],
    "pictures": lambda files: ((Image.open(file), file.parent.name) for file in files),
    "bytes": lambda files: [{"image": f.read_bytes(), "label": f.parent.name} for f in files],
    "arrays": lambda files: zip(stack(files), np.array(numbers(files)), strict=True),
    "two arrays": lambda files: (stack(files), np.array(numbers(files))),
    "torchvision": lambda files: ImageFolder(files[0].parents[1]),
    "collated": lambda files: DataLoader(
        ImageFolder(files[0].parents[1]), 5, collate_fn=lambda b: list(zip(*b, strict=True))
    ),
    "datasets": hugging_face,
    "undecoded": lambda files: hugging_face(files, decode=False),
    "streamed": lambda files: hugging_face(files).to_iterable_dataset(),
}
UNLABELLED = {
    "stack": stack,
    "floats": lambda files: stack(files) / 255,
    "wide integers": lambda files: list(stack(files).astype(np.int64)),
    "uploads": lambda files: [bytearray(file.read_bytes()) for file in files],
    "array of paths": lambda files: np.array(list(map(str, files))),
}


@pytest.mark.parametrize("form", LABELLED | UNLABELLED)
def test_every_form_gives_the_same_images(model, files, form):
    make, preprocessing = (LABELLED | UNLABELLED)[form], preprocessing_of(model)
    assert scores(model, make(files)) == pytest.approx(scores(model, files), abs=1e-4)
    expected = read_images(files, preprocessing).digests
    assert read_images(make(files), preprocessing).digests == expected


@pytest.mark.parametrize("form", LABELLED)
def test_every_form_gives_the_same_labels(model, folder, files, form):
    assert evaluate(model, LABELLED[form](files)) == evaluate(model, folder)
    trained = train(tiny(), LABELLED[form](files), epochs=0)
    assert same_weights(trained, train(tiny(), folder, epochs=0))
    assert class_names(trained) == (["0", "1", "2"] if "arrays" in form else NAMES)


def test_single_images(model, files):
    (expected,), pixels = predict(model, files[0]), stack(files)
    for image in pixels[0], files[0].read_bytes():
        assert [p.top for p in predict(model, image)] == [expected.top]
    grey = scores(model, map(Image.fromarray, pixels[..., 0]))
    assert scores(model, pixels[..., 0]) == pytest.approx(grey, abs=1e-4)
    assert [p.position for p in predict(model, [pixels[0], b"damaged", pixels[1]])] == [0, 2]


def test_prepared_tensors(model, folder):
    dataset = prepared(folder, model)
    images, labels = next(iter(DataLoader(dataset, 12)))
    with torch.no_grad():
        expected = model(images).softmax(1).amax(1).tolist()
    for source in dataset, DataLoader(dataset, 5), images, images.numpy():
        assert [p.score for p in predict(model, source)] == pytest.approx(expected, abs=1e-3)
    confusion = evaluate(model, folder).confusion
    for source in DataLoader(dataset, 5, shuffle=True), TensorDataset(images, labels[:, None]):
        assert evaluate(model, source, against=model).confusion == confusion
    loader = DataLoader(Subset(dataset, range(1, 12)), 5, shuffle=True)
    assert evaluate(train(tiny(), loader, epochs=0), folder).accuracy == 1
    remember(model, [dataset.samples[0][0]])
    with pytest.raises(ZooError, match="without its transform"):
        evaluate(model, dataset)


def test_a_data_set_is_matched_by_name_not_by_number(model, folder, tmp_path):
    shutil.copytree(folder / "red", tmp_path / "red")
    assert evaluate(model, ImageFolder(tmp_path)) == evaluate(model, tmp_path)


def test_numbers_keep_their_order(files):
    pairs = [(file, number + 1) for number, file in enumerate(files)]
    model = train(tiny(), pairs, epochs=0)
    assert class_names(model) == [str(number) for number in range(1, 13)]
    right = [p.label == str(p.position + 1) for p in predict(model, files)]
    assert evaluate(model, pairs).accuracy == np.mean(right) > 0.5


def test_a_notebook_shows_an_adaptation_in_words(model, files):
    record, shown = adapt(model, files, guides=()).adaptation, []
    record._repr_pretty_(SimpleNamespace(text=shown.append), False)
    assert "on 12 images" in shown[0]


def test_adapt_never_reads_labels(trained, files):
    class Sealed(dict):
        def __getitem__(self, key):
            assert key != "label"
            return super().__getitem__(key)

    rows = [Sealed(label=0, photo=pixels) for pixels in stack(files)]
    options = {"method": "shot", "epochs": 1, "keep_source": False}
    assert same_weights(adapt(trained(), rows, **options), adapt(trained(), files, **options))


@pytest.mark.parametrize("verb", [predict, adapt, evaluate, train])
@pytest.mark.parametrize(
    "source",
    [
        *[None, 3, object(), [], [None], [[1, 2]], {1: 2}, b"", [(b"x", 0)], np.float32(1)],
        *[np.zeros(9), np.zeros((0, 9, 3)), np.zeros((9, 9), complex), torch.zeros(9, 9)],
        *[np.zeros((3, 40, 40), np.uint8), np.zeros((40, 40, 13)), np.full((40, 40, 3), -1.0)],
        [np.zeros((9, 9)), torch.zeros(3, 32, 32)],
    ],
    ids=lambda source: type(source).__name__,
)
def test_anything_else_is_a_zoo_error(model, verb, source):
    with pytest.raises(ZooError):
        verb(model, source)


def test_mistakes_are_named(model, files):
    for source, message in [
        (files, "no labels"),
        ([(files[0], np.eye(3)[0])], "one-hot"),
        ([(files[0], 0.5)], "whole numbers"),
        ([(files[0], 3)], "numbered 0 to 2"),
        ([(files[0], "bleu")], "no class named 'bleu'"),
        ([(torch.randn(3, 48, 48), 0)], r"input_size=\(48, 48\)"),
        (datasets.DatasetDict(train=hugging_face(files)), "splits 'train'"),
    ]:
        with pytest.raises(ZooError, match=message):
            evaluate(model, source)
