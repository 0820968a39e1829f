import struct
import zlib

import pytest
import zstandard

from hf_rocm_patches.hardware.offload_bundles import architectures_in, oldest_hip_for
from tools.overlays import python_path

GFX9_AND_11 = ["gfx90a:xnack-", "gfx90a:xnack+", "gfx1100"]


def bundle(targets):
    names = ["host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{target}" for target in targets)]
    entries = (struct.pack("<QQQ", 4096 * number, 9, len(name)) + name.encode() for number, name in enumerate(names))
    index = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + b"".join(entries)
    return index.ljust(4096, b"\0") + b"amdgcn-amd-amdhsa--gfx803" * 1000


PACKINGS = {
    "plain": (lambda data: data, (0, 0)),
    "zlib": (lambda data: b"CCOB\2\0\0\0" + bytes(16) + zlib.compress(data), (6, 2)),
    "zstd": (lambda data: b"CCOB\2\0\1\0" + bytes(16) + zstandard.ZstdCompressor().compress(data), (6, 3)),
    "zstd, version 3": (lambda data: b"CCOB\3\0\1\0" + bytes(24) + zstandard.ZstdCompressor().compress(data), (6, 3)),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (GFX9_AND_11, {"gfx90a", "gfx1100"}),
        ([*GFX9_AND_11, "gfx10-3-generic"], None),
        ([*GFX9_AND_11, "gfx11-generic"], None),
        ([*GFX9_AND_11, "amdgcnspirv"], None),
        ([], None),
    ],
)
def test_each_packing(tmp_path, packing, targets, expected):
    pack, oldest_hip = PACKINGS[packing]
    (library := tmp_path / "library.so").write_bytes(b"\x7fELF CCOB" + pack(bundle(targets)) + b"other sections")
    assert (architectures_in(library), oldest_hip_for(library)) == (expected, oldest_hip)


def test_a_file_without_a_bundle_says_nothing(tmp_path):
    (library := tmp_path / "library.so").touch()
    assert (architectures_in(library), oldest_hip_for(library)) == (None, (0, 0))


@pytest.mark.parametrize("rocm", ["62", "63"])
def test_real_libraries(rocm):
    library = python_path("bitsandbytes==0.49.2")[0] / f"bitsandbytes/libbitsandbytes_rocm{rocm}.so"
    assert architectures_in(library) == {"gfx90a", "gfx942", "gfx1100", "gfx1101"}
    assert oldest_hip_for(library) == (6, int(rocm[1]))


@pytest.mark.parametrize("method", [b"\0", b"\1"], ids=["zlib", "zstd"])
def test_code_that_does_not_unpack_names_no_architecture(tmp_path, method):
    (library := tmp_path / "library.so").write_bytes(b"CCOB\3\0" + method + b"\0" + b"of another format" * 9)
    assert architectures_in(library) is None


def test_a_file_that_has_gone_says_nothing(tmp_path):
    assert (architectures_in(tmp_path / "gone.so"), oldest_hip_for(tmp_path / "gone.so")) == (None, (0, 0))
