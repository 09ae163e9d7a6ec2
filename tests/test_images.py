"""Files as people really have them."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
import timm.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from arfnet_zoo import ZooError
from arfnet_zoo.data import store
from arfnet_zoo.data.decode import decode
from arfnet_zoo.data.files import find_images
from arfnet_zoo.data.images import read_images
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system.errors import ImageError, ImageTooLargeError

RAMP = Image.linear_gradient("L")
SCENE = Image.merge("RGB", [RAMP, RAMP.rotate(90), Image.radial_gradient("L")]).resize((64, 48))


def encoded(image, kind, **options):
    decode(SCENE)  # Registers the HEIF plug-in.
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "TIFF", "GIF")]
    + [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("L", "JPEG"), ("LA", "PNG")],
)
def test_formats(mode, kind):
    image = SCENE.convert(mode)
    assert distance(decode(encoded(image, kind)), image.convert("RGB")) < 7


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_exif_rotation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = SCENE.transpose(Image.Transpose.ROTATE_90)
    assert distance(decode(encoded(turned, kind, exif=exif.tobytes())), SCENE) < 5


def test_transparency_is_shown_on_white():
    palette = Image.new("P", (4, 4))
    for file in encoded(Image.new("RGBA", (4, 4)), "PNG"), encoded(palette, "GIF", transparency=0):
        assert decode(file).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("gain", [257, 16])
def test_deep_grey_matches_its_eight_bit_twin(gain):
    deep = Image.fromarray(np.asarray(RAMP, np.uint16) * gain)
    assert distance(decode(encoded(deep, "PNG")), RAMP.convert("RGB")) == 0


def test_real_files(data):
    files = {path.name: decode(path) for path in find_images(data / "formats")}
    assert len(files) == 18
    for number in (3, 6, 7):
        assert distance(files[f"Landscape_{number}.jpg"], files["Landscape_1.jpg"]) < 8
    assert np.asarray(files["16bit.cropped.tif"]).std() > 10
    assert np.asarray(files["pil123rgba.png"]).mean() > 128


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    file = bytearray(encoded(SCENE, "PNG"))
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(ImageTooLargeError, match="250,000,000"):
        decode(bytes(file))


def test_a_200_megapixel_photo_is_decoded_at_reduced_size():
    photo = encoded(Image.new("L", (16320, 12240), 128), "JPEG")
    assert decode(photo, at_least=256).size == (2040, 1530)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.integers(0, 300), st.binary(max_size=8))
def test_damage_gives_an_image_or_an_image_error(kind, cut, junk):
    file = encoded(SCENE, kind)
    try:
        assert decode(file[:cut] + junk + file[cut + 8 :]).mode == "RGB"
    except ImageError as error:
        assert "\n" not in str(error)  # noqa: PT017


@given(
    st.integers(20, 200),
    st.integers(20, 200),
    st.sampled_from([(32, 32), (33, 33), (24, 40)]),
    st.sampled_from([1.0, 0.9, 0.875]),
    st.sampled_from(["center", "squash", "border"]),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_preprocessing_is_timms(width, height, size, crop_pct, crop_mode, interpolation):
    ours = Preprocessing(
        (3, *size), crop_pct=crop_pct, crop_mode=crop_mode, interpolation=interpolation
    )
    image = SCENE.resize((width, height))
    expected = timm.data.create_transform(**vars(ours))(image)
    assert torch.allclose(
        ours.normalise(ours.centre(ours.frame(image)[None]))[0], expected, atol=0.04
    )


def test_damaged_files_are_skipped_named_and_counted(tmp_path, caplog):
    (tmp_path / "cut.jpg").write_bytes(encoded(SCENE, "JPEG")[:700])
    with pytest.raises(ZooError, match=r"no readable image.*cut\.jpg"):
        read_images(tmp_path, Preprocessing())
    ImageOps.mirror(SCENE).save(tmp_path / "good.png")
    images = read_images(tmp_path, Preprocessing())
    assert images.paths == [tmp_path / "good.png"]
    assert "cut.jpg" in images.skipped[0]
    assert "Skipped 1 of 2" in caplog.text


@given(st.integers(1, 20), st.integers(0, 400), st.sampled_from([torch.uint8, torch.bfloat16]))
def test_the_store_returns_its_rows_and_leaves_no_file(monkeypatch, tmp_path, count, limit, dtype):
    monkeypatch.setattr(store, "MEMORY_BYTES", limit)
    monkeypatch.setenv("ARFNET_ZOO_SCRATCH", str(tmp_path))
    rows, table = torch.arange(count * 12).view(count, 3, 4).to(dtype), store.RowStore()
    for part in rows.split(3):
        table.append(part)
        assert torch.equal(table[torch.tensor([0])], rows[:1])
    order = torch.arange(count).flip(0)
    assert torch.equal(table[order], rows[order])
    assert os.listdir(tmp_path) == []


def test_the_store_checks_free_space_first():
    with pytest.raises(ZooError, match="ARFNET_ZOO_SCRATCH"):
        store.RowStore(expected_rows=10**12).append(torch.zeros(1, 10**4))
