"""Files as people really have them."""

import io
import os
import struct
import threading
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import timm.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from toys import python

from arfnet_zoo import ZooError
from arfnet_zoo.data import limits, store
from arfnet_zoo.data.decode import decoded
from arfnet_zoo.data.files import find_images
from arfnet_zoo.data.images import read_images
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system.errors import ImageError, ImageTooLargeError

RAMP = Image.linear_gradient("L")
SCENE = Image.merge("RGB", [RAMP, RAMP.rotate(90), Image.radial_gradient("L")]).resize((64, 48))


HEIC = Path(__file__).parent / "fixtures/turned_scene.heic"


@pytest.fixture
def as_the_command(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1)
    limits.raise_pillow_limit()


def decode(source, **options):
    with decoded(source, **options) as image:
        return image.copy()


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "TIFF", "GIF")]
    + [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG"), ("L", "JPEG"), ("LA", "PNG")],
)
def test_formats(mode, kind):
    image = SCENE.convert(mode)
    assert distance(decode(encoded(image, kind)), image.convert("RGB")) < 7


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = SCENE.transpose(Image.Transpose.ROTATE_90)
    assert distance(decode(encoded(turned, kind, exif=exif.tobytes())), SCENE) < 5


def test_heic(tmp_path):
    (tmp_path / "photo").write_bytes(HEIC.read_bytes())
    assert distance(decode(*find_images(tmp_path)), SCENE) < 5


def test_odd_metadata_leaves_the_picture_readable():
    tags = struct.pack("<HHII", 0x112, 3, 1, 3) + struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    text_for_a_number = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    long_text = PngImagePlugin.PngInfo()
    long_text.add_itxt("XML:com.adobe.xmp", "history " * 200_000, zip=True)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for file in (
        encoded(SCENE.rotate(180), "JPEG", exif=text_for_a_number),
        encoded(SCENE, "JPEG", dpi=(72, 72), exif=b"Exif\0\0" + bytes(20)),
        encoded(SCENE, "PNG", pnginfo=long_text),
        encoded(SCENE, "PNG", icc_profile=bytes(2_000_000)),
        encoded(SCENE, "PNG", dpi=(72, 72)).replace(b"pHYs\0", b"pHYs\1"),
        encoded(SCENE.convert("CMYK"), "JPEG", icc_profile=srgb),
        encoded(SCENE, "JPEG")[:-2],
        encoded(SCENE, "JPEG", progressive=True)[:-2],
    ):
        assert distance(decode(file), SCENE) < 5


@given(st.sampled_from(["JPEG", "PNG"]), st.floats(0.05, 0.9))
def test_a_file_that_lacks_pixels_is_not_mended(kind, share):
    file = encoded(SCENE, kind)
    with pytest.raises(ImageError):
        decode(file[: int(len(file) * share)])


def test_transparency_is_shown_on_white():
    palette = Image.new("P", (4, 4))
    for file in encoded(Image.new("RGBA", (4, 4)), "PNG"), encoded(palette, "GIF", transparency=0):
        assert decode(file).getpixel((0, 0)) == (255, 255, 255)


def tiff(values, **options):
    options = {"photometric": "rgb" if values.ndim == 3 else "minisblack"} | options
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def pnm(values):
    start = f"P{6 if values.ndim == 3 else 5} {values.shape[1]} {len(values)} 65535 "
    return start.encode() + values.astype(">u2").tobytes()


DEEP_FILES = [imagecodecs.png_encode, imagecodecs.jpeg2k_encode, pnm, tiff]


@pytest.mark.parametrize("write", DEEP_FILES, ids=["png", "jp2", "pnm", "tiff"])
@given(st.sampled_from([8, 10, 12, 14, 16]), st.sampled_from(["L", "RGB"]), st.integers(0, 65535))
def test_any_depth_gives_the_eight_bit_picture_despite_a_stray_pixel(write, bits, mode, stray):
    picture = SCENE.convert(mode)
    noise = np.random.default_rng(0).uniform(0, 0.4, np.shape(picture))
    values = ((np.asarray(picture) + noise) * (2**bits - 1) / 255.4).astype(np.uint16)
    for values[5, 5] in stray, min(2**bits, 65535):
        assert distance(decode(write(values)), picture.convert("RGB")) < 1


@pytest.mark.parametrize("gain", [1, 4, 16, 256, 257])
def test_a_dark_picture_stays_dark_when_widened(gain):
    dark = np.asarray(SCENE) // 5
    assert distance(decode(tiff(dark.astype(np.uint16) * gain)), dark) < 0.5


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("fill", [np.nan, -9999, np.finfo(np.float32).min, 1e20])
@pytest.mark.parametrize("scale", ["unit", "bytes", "signed", "z-scores"])
def test_float_pictures_with_missing_data(mode, fill, scale):
    picture = ImageOps.autocontrast(SCENE.convert(mode))
    unit = np.asarray(picture, np.float32) / 255
    unit[20, 20] = 1.01
    z_scores = (unit - unit.mean()) / unit.std()
    values = {"unit": unit, "bytes": unit * 255, "signed": unit * 2 - 1, "z-scores": z_scores}[
        scale
    ]
    values[22:26] = fill
    kept = np.r_[:22, 26:48]
    shown = np.asarray(decode(tiff(values)))
    assert distance(shown[kept], np.asarray(picture.convert("RGB"))[kept]) < 3


def test_what_a_deep_tiff_says_about_itself():
    colour, grey = (np.asarray(SCENE.convert(mode), np.uint16) * 257 for mode in ("RGB", "L"))
    negative = tiff(~grey, photometric="miniswhite")
    (loaded := Image.open(io.BytesIO(negative))).load()
    for source in negative, loaded:
        assert distance(decode(source), SCENE.convert("L").convert("RGB")) == 0
    for source in (
        Image.open(io.BytesIO(tiff(colour // 16))),
        tiff(np.rot90(colour), extratags=[(0x112, "H", 1, 6)]),
        tiff(np.moveaxis(colour, 2, 0), planarconfig="separate", compression="lzw"),
        tiff(np.dstack([colour, grey]), extrasamples=["unspecified"], tile=(16, 16)),
    ):
        assert distance(decode(source), SCENE) < 0.5
    clear = tiff(np.dstack([colour, 0 * grey]), extrasamples=["unassalpha"])
    assert decode(clear).getcolors() == [(64 * 48, (255, 255, 255))]
    colour = colour // 16
    colour[:8] = 5000
    shown = np.asarray(decode(tiff(colour, extratags=[(42113, "s", 0, "5000")])))
    assert distance(shown[8:], np.asarray(SCENE)[8:]) < 0.5


def test_real_files(data):
    files = {path.name: decode(path) for path in find_images(data / "formats")}
    assert len(files) == 18
    for number in (3, 6, 7):
        assert distance(files[f"Landscape_{number}.jpg"], files["Landscape_1.jpg"]) < 8
    ten_bits = tifffile.imread(next(data.glob("formats/*/16bit.cropped.tif")))
    assert distance(files["16bit.cropped.tif"].convert("L"), ten_bits / 1023 * 255) < 0.5
    assert np.asarray(files["pil123rgba.png"]).mean() > 128


def png_header(side, bits=8, colour_type=2):
    file = bytearray(encoded(SCENE, "PNG"))
    file[16:26] = struct.pack(">IIBB", side, side, bits, colour_type)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


@pytest.mark.usefixtures("as_the_command")
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(ImageTooLargeError, match="250,000,000"):
        decode(png_header(side))


@pytest.mark.usefixtures("as_the_command")
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("colour_type", [0, 2, 4, 6])
def test_an_upload_that_needs_too_much_memory_is_refused_from_the_header(bits, colour_type):
    with pytest.raises(ImageTooLargeError, match=r"15800x15800 would take .* 700 MB"):
        Preprocessing().read(png_header(15_800, bits, colour_type), limits.MAX_PIXELS)


@pytest.mark.usefixtures("as_the_command")
def test_a_progressive_jpeg_counts_at_its_full_size():
    file = bytearray(encoded(SCENE, "JPEG", progressive=True, subsampling=0))
    struct.pack_into(">HH", file, file.index(b"\xff\xc2") + 5, 15_800, 15_800)
    with pytest.raises(ImageTooLargeError, match="700 MB"):
        decode(bytes(file), at_least=256)


@pytest.mark.usefixtures("as_the_command")
def test_a_200_megapixel_photo_is_decoded_at_reduced_size():
    photo = encoded(Image.new("L", (16320, 12240), 128), "JPEG")
    assert decode(photo, at_least=256).size == (2040, 1530)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["RGB", "RGBA"]), st.booleans())
def test_a_webp_is_measured_before_it_is_opened(width, height, mode, lossless):
    file = encoded(Image.new(mode, (width, height)), "WEBP", lossless=lossless)
    with pytest.raises(ImageTooLargeError, match=f"^{width}x{height} is over"):
        decode(file[:32], max_pixels=width * height - 1)


def test_uploads_wait_for_each_others_memory(monkeypatch):
    monkeypatch.setattr(limits, "UPLOADS", limits.Allowance(limits.picture_bytes(SCENE.size)))
    file = encoded(SCENE, "PNG")
    second = threading.Thread(target=decode, args=[file])
    with decoded(file):
        second.start()
        second.join(0.2)
        assert second.is_alive()
    second.join(10)
    assert not second.is_alive()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("limit", [1000, 3000])
def test_the_hosts_lower_pixel_limit_holds(monkeypatch, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    for source in encoded(SCENE, "JPEG"), HEIC, tiff(np.asarray(SCENE, np.float32)):
        with pytest.raises(ImageTooLargeError, match=rf"{limit:,} pixels.*MAX_IMAGE_PIXELS"):
            decode(source)


def test_the_library_leaves_pillow_as_it_was():
    script = f"""
from PIL import Image, ImageFile, PngImagePlugin
Image.init()
def settings():
    modules = Image, ImageFile, PngImagePlugin
    return repr([value for m in modules for name, value in vars(m).items() if name.isupper()])
before = settings()
from arfnet_zoo.data.preprocessing import Preprocessing
Preprocessing().read({str(HEIC)!r})
print(settings() == before)
"""
    assert python("-c", script) == "True\n"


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
    settings = {key: value for key, value in vars(ours).items() if key != "bgr"}
    expected = timm.data.create_transform(**settings)(image)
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
