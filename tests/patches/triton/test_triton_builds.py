from hf_rocm_patches.engine.installed import release_of
from hf_rocm_patches.patches.triton import TRITON


def test_the_triton_that_comes_with_a_rocm_torch_is_found_under_its_own_name(tmp_path, monkeypatch):
    for name, release in [("triton", "3.9.0"), ("pytorch_triton_rocm", "3.5.1+rocm7.1")]:
        (folder := tmp_path / f"{name}-{release}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {release}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert release_of(TRITON) == "3.5.1+rocm7.1"
