import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from steadfed import InputError
from steadfed_worker.data.images.decoding import suffixes
from support.data_files import load, read_later, rows_of

GREY = np.random.default_rng(0).integers(20, 250, (6, 8)).astype(np.uint8)
COLOUR = np.random.default_rng(1).integers(60, 200, (6, 8, 3)).astype(np.uint8)


def save(file, image, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, **options)


def read(folder, images, **keys):
    """One class has these, and another a plain grey picture that sorts last."""
    for name, image in images.items():
        save(folder / "a" / name, image)
    save(folder / "z/plain.png", GREY)
    setup = load(folder, "images", **keys)
    return setup, rows_of(setup).x


def png(values, colour_type, size=None):
    """Pillow writes no 16-bit colour."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", *(size or values.shape[1::-1]), 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, bits, photometric, sample_format=1, data=None):
    samples, data = np.atleast_3d(values).shape[2], data or values.tobytes()
    tags = {256: values.shape[1], 257: len(values), 258: bits, 259: 1, 262: photometric, 273: 8, 277: samples}
    tags |= {278: len(values), 279: len(data), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("shape", [None, [3, 4, 5]])
def test_one_picture_gives_the_same_values_at_every_depth(tmp_path, shape):
    deep, plain = GREY.astype(np.uint16) * 257, Image.fromarray(GREY)
    images = {f"{mode}.tiff": plain.convert(mode) for mode in ("L", "LA", "P", "PA", "RGB", "RGBA", "CMYK")}
    images |= {"0.png": deep, "little.tif": deep, "big.tif": deep.astype(">u2"), "deep.pgm": deep, "deep.jp2": deep}
    images |= {
        "wide.tif": deep.astype(np.int32),
        "float.tif": GREY / np.float32(255),
        "ycbcr.tif": plain.convert("YCbCr"),
    }
    setup, x = read(tmp_path, images, shape=shape)
    assert len(x) == len(images) + 1
    expected = GREY[None] if shape is None else np.asarray(plain.convert("RGB").resize((5, 4))).transpose(2, 0, 1)
    np.testing.assert_array_equal(x, np.broadcast_to(expected, x.shape))
    assert x.dtype == np.uint8
    assert setup.federation.data.layout_keys() == {}


def test_bilevel_and_lab_images(tmp_path):
    bits = Image.fromarray(GREY > 128)
    _, x = read(tmp_path, {"1.tif": Image.fromarray(COLOUR).convert("LAB"), "2.pbm": bits})
    assert np.abs(x[0] - COLOUR.transpose(2, 0, 1).astype(int)).mean() < 1  # LAB in 8 bits rounds
    np.testing.assert_array_equal(x[1, 2], 255 * (GREY > 128))


@pytest.mark.parametrize(
    ("dtype", "depth", "white"),
    [("u2", "int16", 4095), ("u2", "int16", 255), ("i4", "int32", 255), ("f4", "float", 255), ("f4", "float", 65535)],
)
def test_white_is_settled_once_and_holds_for_a_dark_file(tmp_path, dtype, depth, white, caplog):
    setup, x = read(tmp_path / "train", {"1.tif": (GREY * (white / 255)).round().astype(dtype)})
    assert setup.federation.data.white == {depth: white}
    assert f"data.white.{depth}" in caplog.text
    np.testing.assert_allclose(x[0, 0], GREY, atol=0.04)
    save(tmp_path / "dark.tif", np.full((6, 8), 1, dtype))
    np.testing.assert_allclose(read_later(setup, tmp_path / "dark.tif"), 255 / white, rtol=1e-6)


def test_a_file_on_another_scale_is_named(tmp_path, caplog):
    setup, _ = read(tmp_path / "train", {"1.png": GREY.astype(np.uint16) * 257, "2.png": GREY.astype(np.uint16) * 16})
    assert "nearly black" in caplog.text
    assert "2.png" in caplog.text
    save(tmp_path / "new.tif", GREY.astype(np.float32))
    with pytest.raises(InputError, match=r"new\.tif has values up to 24\d, but .* white is 1\."):
        read_later(setup, tmp_path / "new.tif")


NARROW = 30000 + COLOUR.astype(np.uint16)
TWELVE = np.packbits(np.unpackbits((16 * GREY.astype(int)).astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("grey.png", png(NARROW[:, :, 0], 0), NARROW[:, :, :1] / 257),
        ("rgb.png", png(NARROW, 2), NARROW / 257),
        ("rgba.png", png(np.dstack([NARROW, np.full((6, 8), 65535)]), 6), NARROW / 257),
        ("la.png", png(np.dstack([NARROW[:, :, 0], np.full((6, 8), 65535)]), 4), NARROW[:, :, :1] / 257),
        ("rgb.tif", tiff(NARROW, 16, 2), NARROW / 257),
        ("inverted.tif", tiff(NARROW[:, :, 0], 16, 0), 255 - NARROW[:, :, :1] / 257),
        ("signed.tif", tiff(-NARROW[:, :, 0].astype("<i2"), 16, 1, 2), NARROW[:, :, :1] / -257),
        ("unsigned.tif", tiff(GREY.astype("<u4") * 0x01010101, 32, 1), GREY[:, :, None]),
        ("packed.tif", tiff(GREY, 12, 1, data=TWELVE.tobytes()), GREY[:, :, None] * (16 * 255 / 4095)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_bit_of_a_deep_image_is_lost(tmp_path, name, content, expected):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / name).write_bytes(content)
    found = read(tmp_path, {})[1][0].transpose(1, 2, 0)
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), atol=1e-4)


def test_no_one_file_decides_the_channels_or_the_size(tmp_path):
    save(tmp_path / "test/a/1.png", COLOUR)
    setup, x = read(tmp_path / "train", {"0.png": GREY[:2, :2], "1.png": GREY}, test_path=str(tmp_path / "test"))
    assert setup.federation.data.shape == [3, 6, 8]
    np.testing.assert_array_equal(x[-1], COLOUR.transpose(2, 0, 1))


def test_a_turned_photo_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a/1.png", np.rot90(GREY), exif=exif)
    np.testing.assert_array_equal(read(tmp_path, {})[1][0, 0], GREY)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_in_the_transparency_is_not_wiped_out(tmp_path, ink):
    drawing = Image.fromarray(np.dstack([np.full_like(GREY, ink), GREY]))
    palette = Image.frombytes("P", (8, 6), GREY.tobytes())
    palette.putpalette([ink] * 768)
    palette.info["transparency"] = bytes(range(256))
    setup, x = read(tmp_path / "train", {"1.png": drawing, "2.png": drawing.convert("RGBA"), "3.png": palette})
    np.testing.assert_array_equal(x[:3, 0], [GREY if ink else 255 - GREY] * 3)
    np.testing.assert_array_equal(read_later(setup, tmp_path / "train"), x)
    with pytest.raises(InputError, match=r"1\.png is drawn in its transparency"):
        read_later(read(tmp_path / "solid", {"1.png": GREY})[0], tmp_path / "train")


def test_other_transparency_is_ignored_with_a_note_or_kept_as_asked(tmp_path, caplog):
    both = np.dstack([COLOUR, GREY])
    np.testing.assert_array_equal(read(tmp_path, {"1.png": both})[1][0], COLOUR.transpose(2, 0, 1))
    assert "have transparency, which is ignored" in caplog.text
    np.testing.assert_array_equal(read(tmp_path, {}, shape=[4, 6, 8])[1][0], both.transpose(2, 0, 1))
    on_white = np.asarray(Image.alpha_composite(Image.new("RGBA", (8, 6), "white"), Image.fromarray(both)), int)
    np.testing.assert_allclose(read(tmp_path, {}, background=255)[1][0], on_white.transpose(2, 0, 1)[:3], atol=1)


def test_every_file_is_read_or_named(tmp_path, caplog):
    kinds = [".jfif", ".jpe", ".JPEG", ".apng", ".pnm", ".tga", ".pcx", ".dib", ".sgi", ".qoi", ".webp", ".mpo"]
    assert {kind.lower() for kind in kinds} <= suffixes()
    save(tmp_path / "elsewhere/1.png", GREY)
    train = tmp_path / "train"
    save(train / "a/pages.tif", GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    for name in ("a/scan.dcm", "a/plot.eps", "a/.hidden.png", "a/.DS_Store", "a/._1.png", "logo.ico"):
        (train / name).write_text("no image")
    (train / "linked").symlink_to(tmp_path / "elsewhere")
    (train / "empty").mkdir()
    setup, x = read(train, {f"1{kind}": COLOUR for kind in kinds})
    assert (len(x), setup.federation.data.classes) == (len(kinds) + 3, ["a", "linked", "z"])
    assert "a/.hidden.png, a/plot.eps, a/scan.dcm, empty, logo.ico\n" in caplog.text
    assert "have several frames, of which the first is read" in caplog.text


def test_sites_and_damaged_files(tmp_path):
    for name in ("north/cat/1.PNG", "north/dog/1.png", "south/cat/1.png"):
        save(tmp_path / name, COLOUR)
    setup = load(tmp_path, "images", partition={"kind": "column", "column": "site"})
    assert {name: rows.y.tolist() for name, rows in setup.rows.items()} == {"north": [0, 1], "south": [0]}
    (tmp_path / "south/cat/2.png").write_bytes((tmp_path / "south/cat/1.png").read_bytes()[:80])
    with pytest.raises(InputError, match=r"2\.png cannot be read as an image"):
        load(tmp_path, "images")
    save(tmp_path / "south/3.png", COLOUR)
    with pytest.raises(InputError, match=r"all at one depth, but has south.3\.png"):
        load(tmp_path, "images")


@pytest.mark.parametrize(("side", "message"), [(13_000, "over the limit of 1,073,741,824"), (10**5, "too large")])
def test_huge_images_are_refused_from_their_headers(tmp_path, side, message):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").write_bytes(png(NARROW, 2, (side, side)))
    with pytest.raises(InputError, match=message):
        load(tmp_path, "images")
